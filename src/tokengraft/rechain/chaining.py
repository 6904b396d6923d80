"""Re-chaining for BPE: encode each candidate as the vocabulary stands, and glue its pieces.

An appended merge ranks last, so it only ever joins finished pieces and kills no token that was
live. How the donor itself built the token plays no part.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise

from tokengraft.arrays import Ragged
from tokengraft.rechain.candidates import Candidate, Graft, Join, Outcome, Role
from tokengraft.rechain.rewriting import rewritten
from tokengraft.vocab import Guard, Vocabulary, missing_unit

_LONGEST_BRIDGE = 8  # pieces; longer spans are rarely shared


def chain_tokens(
    vocabulary: Vocabulary,
    candidates: Sequence[Candidate],
    slots: int,
    owns: Callable[[bytes], bool],
    guard: Guard,
) -> Graft:
    if not candidates:
        return Graft(vocabulary)
    chainer = _Chainer(vocabulary, candidates, slots, owns, guard)
    outcomes: dict[bytes, Outcome] = {}
    for candidate, pieces in zip(candidates, chainer.host_pieces, strict=True):
        if candidate.text not in outcomes:
            outcomes[candidate.text] = chainer.enter(candidate, pieces)
    return replace(rewritten(vocabulary, chainer.joins), outcomes=outcomes)


class _Chainer:
    """Plans the joins. A candidate that needs more than the slots left is passed over."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        candidates: Sequence[Candidate],
        slots: int,
        owns: Callable[[bytes], bool],
        guard: Guard,
    ) -> None:
        self._vocabulary, self._slots, self._owns, self._guard = vocabulary, slots, owns, guard
        self._wanted = {candidate.text: candidate for candidate in reversed(candidates)}
        texts = Ragged.of_bytes([candidate.text for candidate in candidates])
        self.host_pieces = vocabulary.segmenter()(texts).rows()
        self.joins: list[Join] = []
        self._joined: dict[tuple[int, int], int] = {}  # a later merge makes a higher id
        self._made: dict[bytes, int] = {}
        self._known: dict[bytes, int | None] = {}

    def enter(self, candidate: Candidate, host_pieces: list[int]) -> Outcome:
        if candidate.text in self._made:
            return Outcome.GRAFTED
        pieces = self._encoded(host_pieces)
        if len(pieces) == 1 and pieces[0] >= 0:
            return Outcome.PRESENT
        if not self._slots and self._existing(candidate.text) is None:
            return Outcome.NO_ROOM
        texts = list(map(self._text, pieces))
        ids = dict(zip(texts, pieces, strict=True))
        missing = [text for text, piece in ids.items() if piece < 0]
        if missing and (self._vocabulary.alphabet.byte_level or not all(map(self._owns, missing))):
            return Outcome.NO_CHARACTER
        if any(self._guard.has_symbol(ids[text]) for text in missing):
            return Outcome.GUARDED
        steps = self._plan(texts, ids)
        if isinstance(steps, Outcome):
            return steps
        fresh = missing + [a + b for a, b in steps if self._existing(a + b) is None]
        if len(fresh) > self._slots:
            return Outcome.NO_ROOM
        gain = candidate.gain / max(len(fresh), 1)
        for text in missing:
            ids[text] = self._add(Join(Candidate(text, gain, Role.CHARACTER)))
        for left, right in steps:
            text = left + right
            role = self._wanted[text].role if text in self._wanted else Role.BRIDGE
            join = Join(Candidate(text, gain, role), ids[left], ids[right], self._existing(text))
            ids[text] = self._joined[join.left, join.right] = self._add(join)
        bridged = any(text not in self._wanted for text in fresh[len(missing) :])
        return Outcome.BRIDGED if bridged else Outcome.GRAFTED

    def _add(self, join: Join) -> int:
        token = self._made[join.entry.text] = len(self._vocabulary) + len(self.joins)
        self.joins.append(join)
        self._slots -= join.existing is None
        return token

    def _existing(self, text: bytes) -> int | None:
        """The id that a text has already. Two finished pieces can only spell an unbuilt token."""
        if text not in self._known:
            self._known[text] = self._vocabulary.all_ids.get(
                self._vocabulary.alphabet.spelling(text)
            )
        return self._known[text]

    def _text(self, piece: int) -> bytes:
        if piece >= len(self._vocabulary):
            return self.joins[piece - len(self._vocabulary)].entry.text
        if piece >= 0:
            return self._vocabulary.texts[piece] or b""
        unit = missing_unit(piece)
        return bytes([unit]) if self._vocabulary.alphabet.byte_level else chr(unit).encode()

    def _encoded(self, host_pieces: list[int]) -> list[int]:
        """Run the appended merges on what the host's merges left."""
        pieces = [p if p >= 0 else self._made.get(self._text(p), p) for p in host_pieces]
        joined = self._joined
        while ranked := [(joined[p], i) for i, p in enumerate(pairwise(pieces)) if p in joined]:
            token, at = min(ranked)
            pieces[at : at + 2] = [token]
        return pieces

    def _plan(
        self, pieces: list[bytes], ids: dict[bytes, int]
    ) -> list[tuple[bytes, bytes]] | Outcome:
        """The merges that join pieces into one, by way of the most useful bridges."""
        steps = []
        while len(pieces) > 1:
            owned = [(a, b) for a, b in pairwise(pieces) if self._owns(a + b)]
            free = [
                p for p in owned if self._existing(p[0] + p[1]) not in self._vocabulary.reserved
            ]
            allowed = [
                (a, b) for a, b in free if not self._guard.has_pair(ids.get(a, -1), ids.get(b, -1))
            ]
            if not allowed:
                return Outcome.GUARDED if free else Outcome.SHADOWED if owned else Outcome.FOREIGN
            step = allowed[0] if len(allowed) == 1 else max(allowed, key=self._usefulness)
            steps.append(step)
            joined: list[bytes] = []
            for piece in pieces:
                if joined and (joined[-1], piece) == step:
                    joined[-1] += piece
                else:
                    joined.append(piece)
            pieces = joined
        return steps

    def _usefulness(self, pair: tuple[bytes, bytes]) -> tuple[bool, bool, int]:
        text = pair[0] + pair[1]
        return self._existing(text) is not None, text in self._wanted, self._served[text]

    @cached_property
    def _served(self) -> Counter[bytes]:
        """For each run of the host's pieces, how many candidates hold it."""
        served: Counter[bytes] = Counter()
        for pieces in self.host_pieces:
            if len(pieces) > 2:
                texts = [self._text(piece) for piece in pieces]
                for start in range(len(texts) - 1):
                    served.update(list(accumulate(texts[start : start + _LONGEST_BRIDGE]))[1:])
        return served


def revive(
    vocabulary: Vocabulary,
    tokens: Iterable[int],
    slots: int,
    owns: Callable[[bytes], bool],
    guard: Guard,
) -> Graft:
    """Chain unbuilt tokens: first all that need no bridge, then as many as `slots` can bridge."""
    # Short ones first, since they are the parts of the long ones.
    texts = sorted(filter(None, (vocabulary.texts[token] for token in tokens)), key=len)
    graft = Graft(vocabulary)
    for budget in (0, slots):
        while texts:
            room = budget - len(graft.entries)
            step = chain_tokens(graft.vocabulary, list(map(Candidate, texts)), room, owns, guard)
            if not step.revived:
                break
            graft = graft.then(step)
            done = {vocabulary.texts[token] for token in step.revived}
            texts = [text for text in texts if text not in done]
        if not slots:
            break
    return graft
