"""Which tokens may go, and in which order."""

from tokengraft.prune.harm import CODE, Ledger
from tokengraft.prune.offer import Evidence, Offer, earlier_grafts, make_offer
from tokengraft.prune.placeholders import placeholders
from tokengraft.prune.protection import named_ids
from tokengraft.prune.usage import Usage, UsageMeter
