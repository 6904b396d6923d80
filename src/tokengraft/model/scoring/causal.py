"""Running one causal model: its bits per byte on held-out text, and what it writes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.running.framing import leading_id
from tokengraft.model.running.loading import longest_context
from tokengraft.model.scoring.generating import Generator
from tokengraft.model.scoring.losses import line_bits
from tokengraft.model.scoring.replies import Reply, Speller
from tokengraft.results import ModelScore

_GREEDY_LINES = 50
_PROMPT_CHARACTERS = 48
_CONTINUED_TOKENS = 24
_REPLY_TOKENS = 128
_SOME_SAVING = 0.02


@dataclass(frozen=True)
class Written:
    """Replies, each with the ids that the model was given for it."""

    prompts: list[list[int]]
    replies: list[Reply]


class CausalModel:
    """A token is new if the `first` tokenizer lacks it. `bias` acts on those in continuations."""

    def __init__(
        self, model: Any, tokenizer: LoadedTokenizer, first: LoadedTokenizer, bias: float
    ) -> None:
        self._model = model
        self._generator = Generator(model)
        self._engine = tokenizer.engine
        self._first_engine = first.engine
        self._speller = Speller(tokenizer)
        self._lead = leading_id(tokenizer, model.config.get_text_config())
        self._context = longest_context(model)
        self._reply_tokens = min(_REPLY_TOKENS, self._context // 2)
        self._continued_tokens = min(_CONTINUED_TOKENS, self._context // 2)
        self.longest_prompt = self._context - self._reply_tokens

        ids = tokenizer.vocabulary.all_ids
        self._new = {index for token, index in ids.items() if token not in first.vocabulary.all_ids}
        biased = self._new - tokenizer.vocabulary.special_ids if bias else set()
        self._bias = {(token,): float(bias) for token in biased} or None
        configured = model.generation_config.eos_token_id
        ends = configured if isinstance(configured, list) else [configured]
        named = ids.get(tokenizer.side_files.named_tokens.get("eos_token", ""))
        self._ends = [token for token in (*ends, named) if token is not None]

    def line_bits(self, lines: Sequence[str]) -> list[float]:
        return [line_bits(self._model, self._lead, ids) for ids in self._engine.encode(lines)]

    def score(
        self, model_name: str, text_name: str, lines: Sequence[str], bits: float
    ) -> tuple[ModelScore, Written]:
        """The figures that need no other model, and the greedy continuations behind them."""
        prompts = self._starts(lines[:_GREEDY_LINES])
        started = time.perf_counter()
        written = self._generator.greedy(prompts, self._continued_tokens, sequence_bias=self._bias)
        seconds = time.perf_counter() - started
        continued = self._engine.decode(written)
        count = sum(map(len, written))
        characters = max(sum(map(len, continued)), 1)
        tokens = sum(map(len, self._engine.encode(lines)))
        saving = 1 - tokens / max(sum(map(len, self._first_engine.encode(lines))), 1)
        saved = 1 - count / max(sum(map(len, self._first_engine.encode(continued))), 1)
        shown = [prompt[1:] + ids for prompt, ids in zip(prompts[:3], written, strict=False)]
        score = ModelScore(
            model_name,
            text_name,
            round(bits / sum(len(line.encode()) for line in lines), 4),
            tokens,
            characters_per_second=round(characters / seconds, 1),
            tokens_per_character=round(count / characters, 4),
            new_token_share=round(sum(t in self._new for ids in written for t in ids) / count, 4),
            saving_realised=round(saved / saving, 3) if saving > _SOME_SAVING else None,
            samples=self._engine.decode(shown),
        )
        return score, self._as_replies(prompts, written)

    def sample(self, lines: Sequence[str]) -> Written:
        prompts = self._starts(lines)
        written = self._generator.sampled(prompts, self._continued_tokens, sequence_bias=self._bias)
        return self._as_replies(prompts, written)

    def chat(self, rows: Sequence[list[int]]) -> Written:
        prompts = [row[-self.longest_prompt :] for row in rows]
        ends = self._ends or None
        written = self._generator.greedy(prompts, self._reply_tokens, eos_token_id=ends)
        return self._as_replies(prompts, written)

    def _starts(self, lines: Sequence[str]) -> list[list[int]]:
        room = self._context - self._continued_tokens
        return [[self._lead, *ids][-room:] for ids in self._engine.encode([*map(_start_of, lines)])]

    def _as_replies(self, prompts: list[list[int]], written: Sequence[list[int]]) -> Written:
        return Written(prompts, [self._speller.reply(ids, self._ends) for ids in written])


def _start_of(line: str) -> str:
    """Up to a word's end, so that no prompt stops inside a token that the model would write."""
    start = line[: min(_PROMPT_CHARACTERS, len(line) // 2 + 1)]
    return start.rpartition(" ")[0].rstrip() or start
