"""Where new tokens come from: a corpus, another tokenizer or a list of words."""

from tokengraft.donor.learned import LearnedDonor
from tokengraft.donor.ready_made import ReadyMadeDonor
from tokengraft.donor.sharing import Claim, fill_slots

__all__ = ["Claim", "LearnedDonor", "ReadyMadeDonor", "fill_slots"]
