"""The promises of a run, checked with the real engine on the tokenizer as it was written."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import call
from typing import TypeVar

import numpy as np

from tokengraft.arrays import in_parallel
from tokengraft.unicode.display import readable, visible
from tokengraft.unicode.scripts import scripts_in, scripts_of_tokens
from tokengraft.validate.liveness import Status, judge_tokens
from tokengraft.vocab import Engine, Failed, IdPlan, Vocabulary

Item = TypeVar("Item")
_STAGES = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_MODEL_OPTIONS = ("unk_token", "byte_fallback", "fuse_unk", "ignore_merges")
_SAMPLED_TOKENS = 4000


@dataclass(frozen=True)
class Lifts:
    """The exceptions to the promises that a recipe asks for."""

    size: int
    placeholders: frozenset[int] = frozenset()  # the host's ids of those that were spent
    special_tokens: Sequence[str] = ()
    widened: frozenset[str] = frozenset()  # scripts; all other text must show no drift
    # With a pattern that llama.cpp knows by name, text that it cuts otherwise may drift too.
    other_pattern: bool = False
    silenced: frozenset[int] = frozenset()  # the host's ids of tokens that it always cuts apart
    chained: frozenset[int] = frozenset()  # new ids that merges build in place of look-up


@dataclass(frozen=True, eq=False)
class Surgery:
    """What an operation claims to have done to a host. `Proof` checks the claim."""

    host: Vocabulary
    adapted: Vocabulary
    ids: IdPlan
    appended_merges: int
    scripts: frozenset[str]  # of the donors
    lifts: Lifts
    shared_leads: Sequence[bytes] = ()  # new fragments that text of other scripts holds too
    examples: Callable[[int], Iterable[str]] | None = None


@dataclass
class Proof:
    """Collects what the checks find. It holds when `failures` is empty."""

    surgery: Surgery
    before: Engine
    after: Engine
    failures: list[str] = field(default_factory=list)
    texts_checked: int = 0
    tokens_checked: int = 0

    def _fail(self, promise: str, problem: str, examples: Sequence[object]) -> None:
        if examples:
            shown = ", ".join(f"'{visible(str(example)[:60])}'" for example in examples[:3])
            self.failures.append(f"{promise}: {problem} ({len(examples):,}, such as {shown})")

    def check_tokenizer(self) -> None:
        self._check_ids()
        self._fail("stable ids", "parts of the pipeline changed", list(self._changed_stages()))
        if not self.failures:
            # The engine needs no GIL, so the checks can run side by side. The first one turns
            # whole-word look-up off for a while, so with look-up they must take turns.
            checks = [self._check_survivors, self._check_merge_order, self._check_newcomers]
            in_parallel(call, checks, 1 if self.surgery.adapted.looks_up_words else len(checks))

    def _check_ids(self) -> None:
        surgery, after = self.surgery, self.after.tokenizer
        host, adapted, plan = surgery.host, surgery.adapted, surgery.ids
        # The ids of all other tokens are checked as the engine builds them.
        rare = [*adapted.reserved, *np.flatnonzero(~adapted.graph.built).tolist()]
        names = {adapted.spellings[index]: index for index in rare}
        misread = [t for t, i in names.items() if t is not None and after.token_to_id(t) != i]
        self._fail("stable ids", "the engine reads other ids than were written", misread)
        same_holes = host.spellings.count(None) == adapted.spellings.count(None)
        as_written = after.get_vocab_size(with_added_tokens=False) == len(adapted.ids)
        if not (len(adapted) == surgery.lifts.size and same_holes and as_written):
            self.failures.append("same size: the ids are not those asked for")
            return
        stays = np.flatnonzero(plan.of_host >= 0)
        old, new = (np.array(each.spellings, dtype=object) for each in (host, adapted))
        moved = old[stays][old[stays] != new[plan.of_host[stays]]].tolist()
        others = np.delete(new, plan.of_host[stays]).tolist()
        moved += [t for t in others if self.before.tokenizer.token_to_id(t or "") is not None]
        in_order = (np.diff(plan.of_host[stays]) > 0).all()
        if not (
            in_order if len(adapted) < len(host) else np.array_equal(plan.of_host[stays], stays)
        ):
            moved += plan.moved
        self._fail("stable ids", "tokens moved", moved)
        lost = host.reserved.intersection(plan.freed) - surgery.lifts.placeholders
        self._fail("stable ids", "special or byte ids changed", sorted(lost))

    def _changed_stages(self) -> Iterator[str]:
        tokenizers = before, after = self.before.tokenizer, self.after.tokenizer
        plan, lifts = self.surgery.ids, self.surgery.lifts
        for name in _STAGES:
            if name == "pre_tokenizer" and lifts.widened:
                continue
            if name == "post_processor" and plan.size < len(plan.of_host):
                old, new = ([t.encode("").ids, t.encode("", "").ids] for t in tokenizers)
                if plan.translated(old) != new:
                    yield name
            elif len({getattr(tokenizer, name).__getstate__() for tokenizer in tokenizers}) > 1:
                yield name
        for name in _MODEL_OPTIONS:
            if name == "ignore_merges" and lifts.other_pattern:
                continue
            if len({getattr(tokenizer.model, name, None) for tokenizer in tokenizers}) > 1:
                yield name
        listed = before.get_added_tokens_decoder().items()
        kept = {int(plan.of_host[i]): repr(t) for i, t in listed if i not in lifts.placeholders}
        found = after.get_added_tokens_decoder()
        special = {found.pop(after.token_to_id(t), None) is not None for t in lifts.special_tokens}
        if False in special or kept != {index: repr(token) for index, token in found.items()}:
            yield "added_tokens"

    def _check_merge_order(self) -> None:
        """Survivors' merges keep their order, and later ones need a donor's character to fire."""
        surgery, adapted = self.surgery, self.surgery.adapted
        host_merges = surgery.ids.of_host[surgery.host.merges]
        kept = adapted.merges[: len(adapted.merges) - surgery.appended_merges]
        is_kept = _is_among(_pair_keys(host_merges), _pair_keys(kept))
        ranks = np.delete(surgery.host.graph.ranks, list(surgery.ids.pruned))
        if not np.array_equal(host_merges[is_kept], kept) or not is_kept[ranks[ranks >= 0]].all():
            self.failures.append("no drift: the surviving merges are not the host's, in its order")
        if not np.diff(np.sort(_pair_keys(adapted.merges))).all():
            self.failures.append("no drift: a merge is listed twice")
        made = {
            *surgery.ids.grafted,
            *adapted.merges[len(kept) :, 2].tolist(),
        } - (adapted.special_ids | surgery.lifts.chained)
        texts = [adapted.texts[token] or b"" for token in made]
        foreign = [
            readable(text)
            for text, scripts in zip(texts, scripts_of_tokens(texts), strict=True)
            if not scripts & surgery.scripts and text not in surgery.shared_leads
        ]
        self._fail("no drift", "new tokens hold no character of a donor's scripts", foreign)

    def _check_survivors(self) -> None:
        host, adapted = self.surgery.host, self.surgery.adapted
        ordinary = dict(adapted.ids)
        for index in adapted.reserved:
            ordinary.pop(adapted.tokens[index] or "", None)
        self.tokens_checked = len(ordinary)
        unbuilt = self.after.not_built(ordinary)
        excused = self.before.not_built({t: host.ids[t] for t in unbuilt if t in host.ids})
        excused = [t for t in excused if ordinary[t] not in self.surgery.lifts.chained]
        self._fail("no new dead token", "tokens are not built", sorted({*unbuilt} - {*excused}))

    def _check_newcomers(self) -> None:
        surgery, adapted = self.surgery, self.surgery.adapted
        host, tokens = surgery.host, set(surgery.ids.grafted)
        if adapted.takes_longest_match or surgery.lifts.widened:  # either can hide a survivor
            tokens |= {i for i, scripts in enumerate(adapted.scripts) if scripts & surgery.scripts}
        verdicts = judge_tokens(
            adapted, self.after, sorted(tokens), surgery.examples, thorough=False
        )
        unseen = verdicts.having(Status.DEAD, Status.UNDECIDED)
        was = {t: host.ids[adapted.tokens[t] or ""] for t in set(unseen) - set(surgery.ids.grafted)}
        if surgery.lifts.widened:  # one that needs an odd context now is not dead
            unseen = [t for t in unseen if t not in was or t in verdicts.deaths]
        unseen = [t for t in unseen if was.get(t) not in surgery.lifts.silenced]
        if surgery.lifts.other_pattern:  # a bridge toward a silenced token is silent too
            unseen = [t for t in unseen if t not in surgery.lifts.chained]
        seen_before = judge_tokens(host, self.before, sorted(was.values())).witnesses
        lost = [adapted.display(t) for t in unseen if t not in was or was[t] in seen_before]
        self._fail("no new dead token", "no text was found to produce tokens", lost)
        # Text made of the tokens at stake is where a fault would show first.
        new_texts = _spread(list(verdicts.witnesses.values()))
        old_tokens = [*_spread(sorted(surgery.ids.pruned)), *_spread(range(len(host)))]
        old_texts = [(host.texts[token] or b"").decode(errors="ignore") for token in old_tokens]
        texts = [*new_texts, *old_texts]
        self.check_texts(texts, self.before.encode(texts), self.after.encode(texts))

    def check_texts(
        self, texts: Sequence[str], before: Sequence[list[int]], after: Sequence[list[int]]
    ) -> None:
        """No drift and nothing lost, on texts with their ids in the host and in the result."""
        self.texts_checked += len(texts)
        plan, lifts = self.surgery.ids, self.surgery.lifts
        # The same ids can only read differently where an id has changed hands.
        rows = [
            (text, old, new)
            for text, old, same, new in zip(
                texts, before, plan.translated(before), after, strict=True
            )
            if same != new or not plan.pruned.isdisjoint(old)
            if lifts.placeholders.isdisjoint(old)
            and not any(t in text for t in lifts.special_tokens)
        ]
        drifted = [
            text
            for text, old, new in rows
            if plan.pruned.isdisjoint(old) and lifts.chained.isdisjoint(new)
            if not self._is_donors(text) and not self._is_cut_otherwise(text)
        ]
        self._fail("no drift", "texts without donor characters changed", drifted)
        olds = self.before.decode([old for _, old, _ in rows])
        news = self.after.decode([new for _, _, new in rows])
        garbled = [
            text
            for (text, old_ids, _), old, new in zip(rows, olds, news, strict=True)
            if old != new and not self._is_better(old_ids, old, new)
        ]
        self._fail("nothing lost", "texts decode differently", garbled)
        sides = zip(texts, before, after, strict=True)
        lost = [t for t, a, b in sides if isinstance(b, Failed) and not isinstance(a, Failed)]
        self._fail("nothing lost", "texts can no longer be spelled", lost)

    def check_untouched(self, name: str, texts: Sequence[str], grafted: Iterable[int]) -> None:
        """Texts that must use no pruned token, and none of these grafted ones."""
        self.texts_checked += len(texts)
        lifts = self.surgery.lifts
        pruned = self.surgery.ids.pruned - lifts.silenced
        new = frozenset(grafted) - lifts.chained
        rows = zip(texts, self.before.iterate(texts), self.after.iterate(texts), strict=True)
        touched = [t for t, a, b in rows if not (pruned.isdisjoint(a) and new.isdisjoint(b))]
        self._fail("no drift", f"{name} is encoded differently", touched)

    def _is_cut_otherwise(self, text: str) -> bool:
        if not self.surgery.lifts.other_pattern:
            return False
        text = self._normalized(text)
        old, new = (
            e.tokenizer.pre_tokenizer.pre_tokenize_str(text) for e in (self.before, self.after)
        )
        return bool(old != new)

    def _normalized(self, text: str) -> str:
        normalizer = self.before.tokenizer.normalizer
        return str(normalizer.normalize_str(text)) if normalizer else text

    def _is_donors(self, text: str) -> bool:
        text, leads = self._normalized(text), self.surgery.shared_leads
        return bool(scripts_in(text) & self.surgery.scripts) or any(
            x in text.encode() for x in leads
        )

    def _is_better(self, old_ids: list[int], old: str, new: str) -> bool:
        """Whether the host lost characters of this text, and the result keeps all that it kept."""
        host = self.surgery.host
        if host.unknown_id is None:
            return len(new) > len(old) and _is_subsequence(old, new)
        kept = "".join(old.replace(host.spellings[host.unknown_id] or "", "").split())
        return host.unknown_id in old_ids and _is_subsequence(kept, new)


def _is_subsequence(short: str, long: str) -> bool:
    characters = iter(long)
    return all(character in characters for character in short)


def _is_among(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Like `np.isin`, which is several times slower."""
    ordered = np.append(np.sort(others), -1)
    found: np.ndarray = ordered[np.searchsorted(ordered[:-1], keys)] == keys
    return found


def _pair_keys(merges: np.ndarray) -> np.ndarray:
    keys: np.ndarray = merges[:, 0].astype(np.int64) << 32 | merges[:, 1]
    return keys


def _spread(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: len(items) // _SAMPLED_TOKENS + 1]
