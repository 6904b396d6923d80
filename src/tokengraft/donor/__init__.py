"""Where new tokens come from: a corpus, another tokenizer or a list of words."""

from tokengraft.donor.learned import LearnedDonor
from tokengraft.donor.ready_made import ReadyMadeDonor
