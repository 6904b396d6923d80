"""Ragged arrays, compiled loops over them, and threads."""

from tokengraft.arrays.compiled import EMPTY, compiled, new_table, slot_of
from tokengraft.arrays.ragged import Ragged, Weighted, offsets_of, spans
from tokengraft.arrays.tally import Tally, distinct_rows
from tokengraft.arrays.threads import available_cores, in_parallel
