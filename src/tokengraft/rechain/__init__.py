"""The one route by which a token enters a vocabulary."""

from functools import singledispatch

from tokengraft.rechain.candidates import Candidate, Graft, Join, Outcome, Role
from tokengraft.rechain.chaining import chain_tokens, revive
from tokengraft.rechain.pieces import add_pieces
from tokengraft.rechain.rewriting import rewritten
from tokengraft.vocab import Bpe

# Takes candidates in order while the slots last. Every new token must satisfy `owns`.
rechain = singledispatch(add_pieces)
rechain.register(Bpe, chain_tokens)
