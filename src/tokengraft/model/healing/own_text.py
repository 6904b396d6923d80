"""Text that the host writes, so that training on one language costs it no other skill.

A chat model is given the first words of a request, finishes the request, and replies. Any other
model just goes on from those words.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice, takewhile

import numpy as np

from tokengraft.measure.probe import PROBE
from tokengraft.model.healing import starters
from tokengraft.model.healing.batches import Batcher
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.processes import Processes
from tokengraft.model.healing.sampling import Prompt, can_generate, sample
from tokengraft.model.healing.teacher import Teacher
from tokengraft.model.healing.text import Text
from tokengraft.model.running.conversations import rendered
from tokengraft.vocab import Engine

ENGLISH = "English"
CODE = "code"
LANGUAGE = "the corpus's language"
PRUNED = "pruned tokens"  # plain text, in which the host is made to use them

_NATURAL_SHARE = 0.1
_NATURAL_SHARE_WITH_LAYERS = 0.25
_PRUNED_SHARE = 0.25  # at most
_TOKENS_FOR_A_PRUNED_ONE = 30
_HELD_OUT_TEXTS = 4  # of each kind, for each _TOKENS_FOR_THOSE of the batch
_TOKENS_FOR_THOSE = 1024
_MOST_HELD_OUT_TEXTS = 16
_PRUNED_TOKENS = 40  # after more, such a text is only a list of words
_REQUEST_TOKENS = 28
_STARTER_CHARACTERS = 60
_BUDGET_TO_REPLY = 200
_LEAST_REPLY = 8
_STARTERS = {ENGLISH: starters.ENGLISH, CODE: starters.CODE, PRUNED: starters.PLAIN}
_MARK = "\ue000"


@dataclass(frozen=True)
class OwnText:
    kind: str
    text: Text


@dataclass(frozen=True)
class _Order:
    kind: str
    starter: str
    seed: tuple[int, int]


def own_shares(plan: HealPlan) -> tuple[float, float]:
    """Of the tokens trained on: the host's natural text, and that with pruned tokens."""
    if not plan.options.layers:
        return _NATURAL_SHARE, 0.0
    enough = _TOKENS_FOR_A_PRUNED_ONE * len(plan.pruned) / plan.sizes.tokens
    return _NATURAL_SHARE_WITH_LAYERS, min(enough, _PRUNED_SHARE) if "distil" in plan.losses else 0


class Writer:
    """Each text depends on its own seed alone, and not on which process writes it with which."""

    def __init__(
        self, plan: HealPlan, teacher: Teacher, batcher: Batcher, processes: Processes, at_once: int
    ) -> None:
        self._plan = plan
        self._teacher = teacher
        self._lead = batcher.lead or []
        self._processes = processes
        self._at_once = at_once
        self._length = min(plan.sizes.length, batcher.context)
        self._reply_tokens = min(
            max(plan.sizes.tokens // _BUDGET_TO_REPLY, _LEAST_REPLY), self._length // 2
        )
        self._pruned_tokens = min(_PRUNED_TOKENS, self._reply_tokens)
        self._around: list[str] = []  # a request, in the chat template
        if plan.chat_tokenizer:
            asked = rendered(
                plan.chat_tokenizer, [{"role": "user", "content": _MARK}], to_reply=True
            )
            before, _, after = asked.partition(_MARK)
            self._around = [_shortened(before, plan.host.engine, self._length // 3), after]
        self._natural_kinds = [ENGLISH, CODE, LANGUAGE if self._around else ENGLISH]

        host = plan.host
        columns = batcher.host_columns(host.places)
        survives = (host.in_student >= 0) & (host.places < batcher.logit_count)
        has_column = survives | (host.places < 0)
        self._host_ids = np.full(batcher.logit_count + len(host.pruned), -1)  # for each column
        self._host_ids[columns[has_column]] = np.flatnonzero(has_column)

        model = teacher.network.model
        stops = np.ravel(getattr(model.generation_config, "eos_token_id", None) or []).tolist()
        named = plan.tokenizer.side_files.named_tokens.get("eos_token")
        stops.append(plan.tokenizer.vocabulary.all_ids.get(named or "", self._lead[0]))
        self._stops = set(stops)
        self._special = plan.tokenizer.vocabulary.special_ids
        self._can_write = can_generate(model, self._lead)

    def held_out(self) -> list[OwnText]:
        count = _HELD_OUT_TEXTS * math.ceil(self._plan.sizes.batch_tokens / _TOKENS_FOR_THOSE)
        return self.write(self._natural_kinds * min(count, _MOST_HELD_OUT_TEXTS), 0)

    def for_round(self, number: int, tokens: int, examples: Sequence[OwnText]) -> list[OwnText]:
        """The texts for a round of so many tokens. `examples` show how long they will be."""
        encoded = self._plan.tokenizer.engine.encode([each.text.text for each in examples])
        typical = max(float(np.mean(list(map(len, encoded)))), 1)
        natural, pruned = (share * tokens for share in own_shares(self._plan))
        kinds = list(islice(cycle(self._natural_kinds), math.ceil(natural / typical / 2)))
        # A pruned token is spelled in two or three tokens, so its texts grow by half.
        kinds += [PRUNED] * round(pruned / self._pruned_tokens / 1.5)
        texts = self.write(kinds, number)
        texts += [each for each in texts if each.kind != PRUNED]  # writing is dear, so read twice
        if "distil" in self._plan.losses:
            # Next-token loss on its likeliest words would make the model too sure of them.
            texts = [replace(x, text=replace(x.text, prompt=len(x.text.text))) for x in texts]
        return [texts[at] for at in np.random.default_rng(number).permutation(len(texts))]

    def write(self, kinds: Sequence[str], seed: int) -> list[OwnText]:
        """One text of each of these kinds."""
        if not self._can_write:
            probe = list(chain(*PROBE.values()))
            return [OwnText(ENGLISH, Text(probe[n % len(probe)])) for n in range(len(kinds))]
        orders = [self._order(kind, (seed, number)) for number, kind in enumerate(kinds)]
        pruned = [order for order in orders if order.kind == PRUNED]
        natural = [order for order in orders if order.kind != PRUNED]
        texts = self._shared_out(natural, self._natural_texts)
        texts |= self._shared_out(pruned, self._pruned_texts)
        return [OwnText(order.kind, texts[order]) for order in orders]

    def _shared_out(
        self, orders: Sequence[_Order], write: Callable[[Sequence[_Order]], list[Text]]
    ) -> dict[_Order, Text]:
        processes = self._processes
        together = self._at_once * processes.count
        texts: dict[_Order, Text] = {}
        for start in range(0, len(orders), together):
            some = orders[start : start + together]
            mine = some[processes.rank :: processes.count]
            # With sharded weights, a process that has nothing to write must still run the model.
            written = write(mine or some[:1])
            for each in processes.gathered(dict(zip(mine, written, strict=False))):
                texts |= each
        return texts

    def _order(self, kind: str, seed: tuple[int, int]) -> _Order:
        lot = np.random.default_rng(seed).random()
        if kind != LANGUAGE:
            choices = _STARTERS[kind]
            return _Order(kind, choices[int(lot * len(choices))], seed)
        passages = self._plan.sample
        start = passages[int(lot * len(passages))].plain[:_STARTER_CHARACTERS].partition("\n")[0]
        return _Order(kind, start.rpartition(" ")[0] or start, seed)

    def _pruned_texts(self, orders: Sequence[_Order]) -> list[Text]:
        prompts = [order.starter for order in orders]
        rests = self._continued(prompts, orders, self._pruned_tokens, self._stops, False)
        return [Text(prompt + rest) for prompt, rest in zip(prompts, rests, strict=True)]

    def _natural_texts(self, orders: Sequence[_Order]) -> list[Text]:
        prompts = [order.starter for order in orders]
        if self._around:
            before, after = self._around
            ends = self._stops | self._special
            tokens = min(_REQUEST_TOKENS, self._reply_tokens)
            rests = self._continued([before + p for p in prompts], orders, tokens, ends, False)
            requests = [_up_to_an_end(p, rest) for p, rest in zip(prompts, rests, strict=True)]
            prompts = [before + request + after for request in requests]
        replies = self._continued(prompts, orders, self._reply_tokens, self._stops, True)
        return [
            Text(prompt + reply, bool(self._around), len(prompt))
            for prompt, reply in zip(prompts, replies, strict=True)
        ]

    def _continued(
        self,
        prompts: Sequence[str],
        orders: Sequence[_Order],
        tokens: int,
        ends: set[int],
        with_end: bool,
    ) -> list[str]:
        """What follows each prompt, up to a token of `ends`."""
        host = self._plan.host
        room = max(self._length - tokens - 1, 1)
        prompt_ids = [ids[-room:] for ids in host.engine.encode(prompts)]
        seeks_pruned = orders[0].kind == PRUNED
        lead = [] if self._around and not seeks_pruned else self._lead
        rows = [np.array([*lead, *host.places[ids]] or self._lead) for ids in prompt_ids]
        asked = [
            Prompt(row, [*order.seed, with_end]) for row, order in zip(rows, orders, strict=True)
        ]
        is_barred = self._host_ids < 0
        if seeks_pruned:  # it would rather end than go on so
            is_barred[[t for t in ends | self._special if t < len(is_barred)]] = True
        columns = sample(self._teacher, asked, tokens, is_barred, ends, seeks_pruned)
        texts = []
        for given, row in zip(prompt_ids, columns, strict=True):
            count = len(list(takewhile(lambda column: column not in ends, row))) + with_end
            written = self._host_ids[row[:count]].tolist()
            before, whole = host.engine.decode([given, given + written])
            texts.append(whole[len(before) :].rstrip("\ufffd"))
        return texts


def _up_to_an_end(starter: str, rest: str) -> str:
    """A request that was cut off ends with its last whole sentence."""
    end = max(map(rest.rfind, ".?!"))
    return (starter + (rest[: end + 1] if end >= 0 else rest)).strip()


def _shortened(opening: str, engine: Engine, tokens: int) -> str:
    """A template's own system prompt may fill the whole length. Then its middle is left out."""
    offsets = engine.tokenizer.encode(opening, add_special_tokens=False).offsets
    half = max(tokens // 2, 1)
    if len(offsets) <= 2 * half:
        return opening
    return opening[: offsets[half][0]] + opening[offsets[-half][0] :]
