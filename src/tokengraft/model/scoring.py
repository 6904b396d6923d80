"""Bits per byte, the one loss that models with different tokenizers can share, and speed."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.loading import leading_id, load_model, longest_context, pick_device
from tokengraft.progress import Advance
from tokengraft.results import ModelScore

_TIMED_TOKENS = 32


def score_model(
    checkpoint: Checkpoint,
    tokenizer: LoadedTokenizer,
    texts: Mapping[str, Sequence[str]],
    device: str | None,
    advance: Advance,
) -> Iterator[ModelScore]:
    """Each line is scored alone, after one leading token.

    Speed is the model's rate of decoding tokens, times the characters per token of the text. What
    a model writes by itself would measure its taste in words as well.
    """
    model = load_model(checkpoint, pick_device(device), exact=True)
    lead = leading_id(tokenizer)
    with torch.inference_mode():
        tokens_per_second = _decoding_rate(model, lead)
        for name, lines in texts.items():
            encodings = tokenizer.engine.encode(lines)
            nats = sum(_nats(model, lead, ids) for ids in encodings)
            bits_per_byte = nats / math.log(2) / sum(len(line.encode()) for line in lines)
            tokens = sum(map(len, encodings))
            speed = tokens_per_second * sum(map(len, lines)) / max(tokens, 1)
            yield ModelScore(
                checkpoint.name, name, round(bits_per_byte, 4), tokens, round(speed, 1)
            )
            advance(1)


def _nats(model: Any, lead: int, ids: list[int]) -> float:
    total, window = 0.0, min(longest_context(model), 1024) - 1
    for start in range(0, len(ids), window):
        row = torch.tensor([lead, *ids[start : start + window]], device=model.device)
        logits = model(input_ids=row[None]).logits[0, :-1].float()
        total += torch.nn.functional.cross_entropy(logits, row[1:], reduction="sum").item()
    return total


def _decoding_rate(model: Any, lead: int) -> float:
    prompt = torch.tensor([[lead]], device=model.device)
    count = min(_TIMED_TOKENS, longest_context(model) - 1)
    options = {"min_new_tokens": count, "max_new_tokens": count, "max_length": None}
    seconds = []
    for _ in range(2):  # the first run also warms up
        started = time.perf_counter()
        written = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            pad_token_id=lead,
            **options,
        )
        written.tolist()  # waits for a GPU
        seconds.append(time.perf_counter() - started)
    return count / min(seconds)
