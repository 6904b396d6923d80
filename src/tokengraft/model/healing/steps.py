"""What each step trains on, and this process's part of it.

A step is the same passages however many processes share it, and however many passes each needs.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tokengraft.model.healing.batches import Batch, Batcher
from tokengraft.model.healing.lessons import Lesson, Renderer, snippet
from tokengraft.model.healing.own_text import OwnText, own_shares
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.processes import Processes
from tokengraft.model.healing.text import Passage, Text

STEPS_IN_ROUND = 64  # the host writes new texts for each round
_MOST_PADDING = 0.1  # of the tokens that a pass has room for
_SNIPPET_FILL = 0.7  # of the length
_FILLER = Text("a")


@dataclass(frozen=True)
class Step:
    passes: list[tuple[Batch, bool]]  # each with whether it counts, or only keeps others company
    ids: np.ndarray  # that this process trains on
    passages: int  # of the stream, that have been used up to here
    repeats: int


class Steps:
    def __init__(
        self, plan: HealPlan, batcher: Batcher, processes: Processes, pass_tokens: int, used: int
    ) -> None:
        """`used` passages of the stream are skipped. A pass takes about `pass_tokens`."""
        self._plan = plan
        self._batcher = batcher
        self._processes = processes
        self._pass_tokens = pass_tokens
        self._passages = islice(plan.passages, used, None)
        self._used = used
        self.renderer = Renderer(plan.chat_tokenizer)
        self._own_share = sum(own_shares(plan))
        self._is_taught = np.zeros(len(plan.counts), dtype=bool)
        self._is_taught[list(plan.trained.keys() - plan.unknown or plan.trained)] = True

    def ahead(self, first: int, own: Sequence[OwnText]) -> Generator[Step, None, None]:
        """From a step to the end of its round. Each is made while the one before it runs."""
        texts = [each.text for each in own]
        ids = self._plan.tokenizer.engine.encode([text.text for text in texts])
        pool = [Passage(text, len(its)) for text, its in zip(texts, ids, strict=True)]
        last = (first // STEPS_IN_ROUND + 1) * STEPS_IN_ROUND - 1
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(self._step, first, pool)
            for number in range(first, last + 1):
                step = coming.result()
                if number < last:
                    coming = thread.submit(self._step, number + 1, pool)
                yield step

    def _step(self, number: int, pool: Sequence[Passage]) -> Step:
        passages = self._own(number % STEPS_IN_ROUND, pool)
        room = self._plan.sizes.batch_tokens - sum(passage.tokens for passage in passages)
        for passage in self._passages:
            passages.append(passage)
            self._used += 1
            room -= self._tokens_in(passage)
            if room < self._tokens_in(passage) / 2:
                break

        lots = np.random.default_rng(number).random(len(passages))
        passes = []
        ids = [np.zeros(0, dtype=int)]
        for shared in self._passes(passages):
            mine = shared[self._processes.rank :: self._processes.count]
            lessons = self._lessons([passages[at] for at in mine], lots[mine])
            ids += [lesson.student for lesson in lessons]
            rows = lessons or self._batcher.lessons([_FILLER], self._plan.sizes.length)
            passes.append((self._batcher.batch(rows, "distil" in self._plan.losses), bool(lessons)))
        return Step(passes, np.concatenate(ids), self._used, max(p.repeat for p in passages))

    def _own(self, turn: int, pool: Sequence[Passage]) -> list[Passage]:
        if not pool:
            return []
        mean = sum(passage.tokens for passage in pool) / len(pool)
        each_step = self._own_share * self._plan.sizes.batch_tokens / mean
        taken = range(int(turn * each_step), int((turn + 1) * each_step))
        return [pool[at % len(pool)] for at in taken]

    def _tokens_in(self, passage: Passage) -> float:
        if self._plan.kind == "causal":
            return passage.tokens
        return min(passage.tokens, _SNIPPET_FILL * self._plan.sizes.length)

    def _passes(self, passages: Sequence[Passage]) -> Iterator[list[int]]:
        """Groups of passages of like length. Each process takes its share of each group."""
        count = self._processes.count
        tokens = np.array([max(self._tokens_in(passage), 1) for passage in passages])
        order = np.argsort(-tokens, kind="stable")
        while len(order):
            longest = tokens[order[0]]
            padding = np.cumsum(longest - tokens[order]) / count
            alike = np.count_nonzero(padding <= _MOST_PADDING * self._pass_tokens)
            rows = max(min(int(self._pass_tokens / longest), math.ceil(alike / count)), 1) * count
            yield order[:rows].tolist()
            order = order[rows:]

    def _lessons(self, passages: Sequence[Passage], lots: np.ndarray) -> list[Lesson]:
        texts = list(map(self.renderer, passages))
        length = self._plan.sizes.length
        if self._plan.kind == "causal":
            # Most passages start inside a document, so they do not show how a text begins.
            lessons = self._batcher.lessons(texts, length)
            return [replace(lesson, prompt=max(lesson.prompt, 1)) for lesson in lessons]
        strings = [text.text for text in texts]
        tokenizer = self._plan.tokenizer.engine.tokenizer
        encodings = tokenizer.encode_batch(strings, add_special_tokens=False)
        size = int(_SNIPPET_FILL * length)
        snippets = [
            Text(snippet(text, encoding, self._is_taught, size, lot))
            for text, encoding, lot in zip(strings, encodings, lots, strict=True)
        ]
        return self._batcher.lessons(snippets, 2 * length)  # the host takes more tokens for them
