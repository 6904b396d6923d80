"""The divergence between what the host and the student expect of the next piece.

A new token is a run of pieces, and so is a pruned one. Each model's distribution over its tokens
therefore implies one over the next piece, and the student's should be the host's. The loss is the
sum of three Kullback-Leibler divergences, one for each choice that the student makes:

1. Which piece a token starts with, where the host starts a token too.
2. Whether a token ends, or with which piece it goes on.
3. Which piece a token starts with, where the host is inside a pruned token.

Phan et al. (arXiv 2512.14954) convert between two such vocabularies exactly, with many passes. This
takes one pass of each model.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tokengraft.model.healing.cuts import Cuts, Ways
from tokengraft.model.healing.trie import Trie

_TINY = 1e-30
_LEAST_REST = 1e-6  # what float32 can still tell of 1 minus a sum


class Nodes:
    """A trie on a device."""

    def __init__(self, trie: Trie, device: torch.device) -> None:
        columns, nodes = trie.members()
        self.columns = torch.from_numpy(columns).to(device)
        self._nodes = torch.from_numpy(nodes).to(device)
        self._count = trie.nowhere + 1
        self.roots = torch.from_numpy(trie.roots).to(device)
        self.first_node = torch.from_numpy(trie.nodes[trie.pieces.offsets[:-1]]).to(device)
        self.nowhere = trie.nowhere

    def masses(self, of_columns: Tensor) -> Tensor:
        """From the probabilities of `columns`: that of all tokens which start with each node."""
        masses = of_columns.new_full((len(of_columns), self._count), _TINY)
        return masses.index_add_(1, self._nodes, of_columns)


class Targets(NamedTuple):
    starts: Tensor  # for each of the student's positions, over the pieces
    ways: Tensor  # for each of the student's ways on
    spellings: Tensor


def _shares(masses: Tensor, ways: Ways[Tensor]) -> Tensor:
    """Of each way, among the tokens that have come as far."""
    return masses[ways.position, ways.child] / masses[ways.position, ways.node]


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """Of each row with its counterpart."""
    return (first * second).sum(1)


def _sums(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add(0, groups, values)


@torch.no_grad()
def host_targets(chances: Tensor, nodes: Nodes, cuts: Cuts[Tensor], pieces: int) -> Targets:
    """`chances` are the host's, with a row for each position, and are overwritten.

    Past the first `pieces`, its columns are pruned tokens.
    """
    masses = nodes.masses(chances.index_select(1, nodes.columns))
    next_piece = chances[:, :pieces].index_copy_(1, nodes.roots, masses[:, : len(nodes.roots)])

    # The token before a position might have gone on to a pruned one, with a piece of its own.
    theirs = cuts.host_ways
    going_on = _shares(masses, theirs)
    instead = going_on * theirs.has_ended
    next_piece *= (1 - _sums(instead, theirs.position + 1, len(chances))).clamp(min=0)[:, None]
    next_piece.index_put_((theirs.position + 1, theirs.piece), instead, accumulate=True)

    ours = cuts.ways
    inside = torch.cat([going_on, going_on.new_zeros(1)])[cuts.host_way]
    both_end = ours.has_ended & (cuts.host_way < 0)
    ways = torch.where(cuts.host_way < 0, next_piece[cuts.host_position, ours.piece], inside)
    ways *= cuts.staying

    # What the student's last token could have taken is not for the next one to start with.
    starts = next_piece[cuts.start_position]
    starts.index_put_((ours.position + 1, ours.piece), -ways * both_end, accumulate=True)
    starts.clamp_(min=0)
    starts *= (cuts.start_weight / starts.sum(1).clamp(min=_TINY))[:, None]
    left = (1 - _sums(ways, ours.cut, len(cuts.may_end))).clamp(min=_LEAST_REST)
    spellings = going_on[cuts.spelling_way] * cuts.spelling_share
    return Targets(starts, ways, spellings / left[theirs.cut[cuts.spelling_way]])


def divergence(log_chances: Tensor, nodes: Nodes, cuts: Cuts[Tensor], targets: Targets) -> Tensor:
    """In nats, at each position. `log_chances` are the student's, with a row for each of those.

    `targets` are overwritten.
    """
    entropy = -_dot(targets.starts, targets.starts.clamp(min=_TINY).log_())
    masses = nodes.masses(log_chances.index_select(1, nodes.columns).exp_())
    # A root's chance is that of all its tokens. Setting it apart spares copies of all the logits.
    of_roots = targets.starts.index_select(1, nodes.roots)
    of_others = targets.starts.index_fill_(1, nodes.roots, 0)
    at_starts = -entropy - _dot(of_others, log_chances)
    at_starts = at_starts - _dot(of_roots, masses[:, : len(nodes.roots)].log())

    ways = cuts.ways
    in_tokens = _among_few(targets.ways, _shares(masses, ways), ways.cut, cuts.may_end)

    position = cuts.spelling_position
    piece = cuts.host_ways.piece[cuts.spelling_way]
    node = nodes.first_node[piece]
    alone = log_chances[position, piece].exp()
    spelled = torch.where(node == nodes.nowhere, alone, masses[position, node])
    groups = cuts.host_ways.cut[cuts.spelling_way]
    in_pruned = _among_few(targets.spellings, spelled, groups, torch.ones_like(cuts.may_end))
    return at_starts.index_add(0, cuts.position, in_tokens + in_pruned)


def _among_few(wanted: Tensor, given: Tensor, groups: Tensor, has_rest: Tensor) -> Tensor:
    """The divergence within each group of outcomes.

    With `has_rest`, all that is not listed is one more outcome. Without, the listed ones are all.
    """

    def with_rest(chances: Tensor) -> Tensor:
        listed = _sums(chances, groups, len(has_rest))
        total = torch.where(has_rest, listed.clamp(min=1), listed.clamp(min=_TINY))
        rest = torch.where(has_rest, 1 - listed / total, 0).clamp(min=_LEAST_REST)
        return torch.cat([(chances / total[groups]).clamp(min=_TINY), rest])

    wanted = with_rest(wanted)
    terms = wanted * (wanted.log() - with_rest(given).log())
    return terms[len(groups) :].index_add(0, groups, terms[: len(groups)])
