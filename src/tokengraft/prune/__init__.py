"""Which tokens may go, and in which order."""

from tokengraft.prune.earlier import earlier_grafts
from tokengraft.prune.estimate import Usage, UsageMeter
from tokengraft.prune.harm import CODE, Ledger
from tokengraft.prune.offer import Evidence, Offer, make_offer
from tokengraft.prune.placeholders import placeholders
from tokengraft.prune.protection import named_ids
