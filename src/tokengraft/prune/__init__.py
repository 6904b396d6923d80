"""Which tokens may go, and in which order."""

from tokengraft.prune.offer import Offer, make_offer
from tokengraft.prune.protection import always_kept, named_ids
