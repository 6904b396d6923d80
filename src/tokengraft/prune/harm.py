"""One currency for every token: the share by which its loss makes each language's text longer.

Word lists give that for some forty languages. For all other text, such as small scripts, names and
code, the host's own ranks stand in, scaled to the same sum for each script.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokengraft.prune.estimate import Usage
from tokengraft.vocab import Vocabulary

CODE = "code"
_MERGES_PER_TOKEN = 2.5  # in a script's text, above its letters
_SCRIPT_WORTH = 0.4  # in languages
_LATIN_WORTH = 20.0  # in scripts; it covers the tokens without a script too
_CODE_WORTH = 1.5  # against other Latin text, since no list speaks for code
# How much of its script's cost a language pays on top of its list's. Latin's is shared by dozens.
_UNLISTED, _UNLISTED_LATIN = 0.5, 0.12
_DOUBLING = 0.01  # a text's price doubles when it has paid this share
_REPRICE_EVERY = 200  # tokens


@dataclass(frozen=True, eq=False)
class Ledger:
    """What each text pays as the first tokens of an offer go, in percent."""

    names: list[str]
    limits: np.ndarray
    listed: int  # so many come first, and rest on words; the others rest on ranks alone
    taken: list[int]
    paid: list[np.ndarray]  # after so many were taken

    def after(self, taken: int) -> np.ndarray:
        return np.array([np.interp(taken, self.taken, text) for text in np.transpose(self.paid)])


class Harm:
    """What has been paid so far, and what each further token would cost."""

    def __init__(
        self,
        host: Vocabulary,
        costs: np.ndarray,
        letters: np.ndarray,
        texts: Sequence[Usage],
        limit: float | None,
    ) -> None:
        """`costs` are the host's own estimates; `limit` is in percent, for all texts alike."""
        fallbacks, self._graph = host.fallbacks(), host.graph
        self._pieces, self._starts = fallbacks.values.tolist(), fallbacks.offsets.tolist()
        in_bytes = np.array([len(text or b"?") for text in host.texts])
        self._extra = np.where(fallbacks.lengths > 1, fallbacks.lengths, in_bytes) - 1.0
        self._uses = np.zeros((len(host), len(texts)), dtype=np.float32)
        for column, text in enumerate(texts):
            self._uses[text.tokens, column] = text.shares
        groups, group_of = np.unique(
            list(map(_group, host.texts, host.scripts)), return_inverse=True
        )
        costs = costs.copy()
        costs[list(host.reserved)] = 0
        sums = np.bincount(group_of, costs * ~letters) / _MERGES_PER_TOKEN
        sums = np.maximum(sums, np.bincount(group_of, costs) / 100 + 1e-300)
        shared = np.isin(groups, ("Latin", CODE))
        worth = _SCRIPT_WORTH * np.where(shared, _LATIN_WORTH * sums / (sums[shared].sum() or 1), 1)
        worth[groups == CODE] *= _CODE_WORTH
        self._unlisted = np.zeros((len(groups), len(texts)))
        for column, text in enumerate(texts):
            written_in = np.bincount(group_of[text.tokens], text.shares, len(groups))
            self._unlisted[:, column] = (
                np.where(shared, _UNLISTED_LATIN, _UNLISTED) * written_in * text.is_word_list
            )
        self._prior, self._row_of = costs / sums[group_of], group_of + len(texts)

        self.names = [text.name for text in texts]
        self.names += [name if name == CODE else f"other {name} text" for name in groups.tolist()]
        limits = [*(limit if t.limit is None else t.limit for t in texts), *[limit] * len(groups)]
        self.limits = np.array([np.inf if each is None else each / 100 for each in limits])
        self.paid = np.zeros(len(self.names))
        self.refusals = Counter[int]()
        self._worth = np.append([text.weight for text in texts], worth)
        self._gone: set[int] = set()
        self._history: dict[int, np.ndarray] = {}
        self._reprice()

    def _reprice(self) -> None:
        """A plain sum would let one language carry the load, so its price rises as it pays."""
        self._history[len(self._gone)] = self.paid
        nearness = self.paid / np.maximum(self.limits, 1e-9)
        self._rates = self._worth * (1 + self.paid / _DOUBLING + 4 * nearness**2)
        self._text_rates = self._rates[: self._uses.shape[1]].astype(np.float32)

    def ledger(self) -> Ledger:
        self._reprice()
        paid = [100 * each for each in self._history.values()]
        return Ledger(self.names, 100 * self.limits, self._uses.shape[1], [*self._history], paid)

    def first_prices(self) -> np.ndarray:
        """Each token's price before any is taken, with the uses that would be handed down to it."""
        listed = self._graph.firings(self._uses @ self._text_rates) * self._extra
        prices: np.ndarray = listed + self._prior * self._rates[self._row_of]
        return prices

    def price(self, token: int) -> float:
        listed = self._extra[token] * self._uses[token].dot(self._text_rates)
        return float(listed + self._prior[token] * self._rates[self._row_of[token]])

    def take(self, token: int, always: bool = False) -> bool:
        """Pay for a token and hand its uses to its pieces, unless that would break a limit."""
        uses, pieces, paid = self._uses[token], self._remains(token), self.paid.copy()
        paid[: len(uses)] += uses * max(len(pieces) - 1.0, self._extra[token])
        paid[: len(uses)] += self._prior[token] * self._unlisted[self._row_of[token] - len(uses)]
        paid[self._row_of[token]] += self._prior[token]
        if not always and (over := (paid > self.limits) & (paid > self.paid)).any():
            self.refusals[int(over.argmax())] += 1
            return False
        self.paid = paid
        self._gone.add(token)
        for piece in pieces:
            self._uses[piece] += uses
        if len(self._gone) % _REPRICE_EVERY == 0 or len(self._gone) < _REPRICE_EVERY:
            self._reprice()
        return True

    def _remains(self, token: int) -> list[int]:
        pieces = [p for p in self._pieces[self._starts[token] : self._starts[token + 1]] if p >= 0]
        if self._gone.isdisjoint(pieces):  # as ever in a BPE, where only leaves go
            return pieces
        return [left for p in pieces for left in (self._remains(p) if p in self._gone else [p])]


def _group(text: bytes | None, scripts: frozenset[str]) -> str:
    if text and text.isascii() and not (text[:1] == b" " and text[1:].isalpha()):
        return CODE
    return min(scripts, default="Latin")
