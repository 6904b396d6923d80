"""All that is decided about a healing run before the model is loaded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.models import BPE

from tokengraft.errors import InputError
from tokengraft.formats.changes import Changes
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.healing.host import Host, Run, lost_share, shared_pieces
from tokengraft.model.healing.job import Options, Sizes
from tokengraft.model.healing.text import Cutter, Passage, TrainingText
from tokengraft.model.layout.kinds import Kind, model_kind
from tokengraft.model.running.conversations import rendered
from tokengraft.model.running.loading import load_auto_tokenizer
from tokengraft.vocab import Engine

_SAMPLED_TOKENS = 3_000_000  # at most, for the counts of tokens
_SAMPLE_TO_BUDGET = 200
_LEAST_SAMPLE = 20_000
_HELD_OUT_TOKENS = (400, 16_000)
_HELD_OUT_BATCHES = 8
_SNIPPETS_IN_PASSAGE = 4  # an encoder's snippet is picked from a passage so many times as long
_SORTED_PASSAGES = 48
_SOME_LOST = 0.25  # of the new tokens' uses
_MOST_LOST = 0.5
_NOTHING_TO_TEACH = (
    "The host has nothing to teach about this text's new tokens: it spells them as unknown. They "
    "need training on text, or on the model's own task."
)


@dataclass(frozen=True, eq=False)
class HealPlan:
    kind: Kind
    tokenizer: LoadedTokenizer
    changes: Changes
    options: Options
    sizes: Sizes
    host: Host
    chat_tokenizer: Any  # transformers', without its vocabulary, if there is a chat template
    passages: Iterator[Passage]  # to train on, without end
    held_out: list[Passage]
    sample: list[Passage]  # the first of those to train on
    sample_ids: np.ndarray
    counts: np.ndarray  # of each token in the sample
    trained: Mapping[int, Run]  # the new and the revived tokens, with their pieces
    pruned: Sequence[Run]  # the pieces of each of `host.pruned`
    unknown: frozenset[int]  # new tokens that the host spelled as unknown
    losses: list[str]
    warnings: list[str]

    @cached_property
    def trained_ids(self) -> np.ndarray:
        return np.array(list(self.trained), dtype=int)


def plan_healing(
    checkpoint: Checkpoint,
    tokenizer: LoadedTokenizer,
    changes: Changes,
    text: TrainingText,
    host: Host,
    options: Options,
    sizes: Sizes,
) -> HealPlan:
    kind = model_kind(checkpoint)
    vocabulary = tokenizer.vocabulary
    chat_tokenizer = _chat_tokenizer(checkpoint, tokenizer) if kind == "causal" else None
    stream = text.passages(partial(_cutter, tokenizer.engine, host, chat_tokenizer, sizes, kind))
    wanted = min(max(_SAMPLE_TO_BUDGET * sizes.tokens, _LEAST_SAMPLE), _SAMPLED_TOKENS)
    first = _take(stream, min(wanted, 2 * text.size))  # a small text is soon read to its end
    distinct = list({each.plain: each for each in first if not each.repeat}.values())
    held_out = _held_out(distinct, sizes)
    withheld = {each.plain for each in held_out} if len(held_out) < len(distinct) else set()
    sample = [each for each in distinct if each.plain not in withheld]
    encoded = tokenizer.engine.iterate([each.plain for each in sample])
    sample_ids = np.fromiter(chain.from_iterable(encoded), np.int32)
    counts = np.bincount(sample_ids, minlength=len(vocabulary))

    new = list(changes.needing_rows)
    if new and not counts[new].any():
        raise InputError("The corpus uses none of the new tokens. Give text in their language.")
    unknown_id = vocabulary.unknown_id
    trained, pruned = shared_pieces(host, tokenizer.engine, unknown_id or 0)
    unknown = {t for t in new if unknown_id in trained[t] or not host.new_pieces[t]}
    lost = 0.0 if host.checkpoint else lost_share(changes, counts)
    teaches = not new or bool(counts[[token for token in new if token not in unknown]].any())
    losses, warnings = _losses(checkpoint, options.loss, lost, teaches)
    if options.layers and not host.checkpoint and "distil" in losses and not warnings:
        warnings.append(
            "The model that `embed` took was not found, so the layers do not learn to spell the "
            "tokens that were pruned. Name it with --host."
        )
    return HealPlan(
        kind=kind,
        tokenizer=tokenizer,
        changes=changes,
        options=options,
        sizes=sizes,
        host=host,
        chat_tokenizer=chat_tokenizer,
        passages=_by_length(each for each in chain(first, stream) if each.plain not in withheld),
        held_out=held_out,
        sample=sample,
        sample_ids=sample_ids,
        counts=counts,
        trained=trained,
        pruned=pruned,
        unknown=frozenset(unknown),
        losses=losses,
        warnings=warnings,
    )


def _chat_tokenizer(checkpoint: Checkpoint, tokenizer: LoadedTokenizer) -> Any:
    if not tokenizer.side_files.chat_templates:
        return None
    from transformers import PreTrainedTokenizerFast

    opened = load_auto_tokenizer(checkpoint)
    if not opened.chat_template:
        return None
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(BPE()),  # it only renders, and a vocabulary takes much memory
        chat_template=opened.chat_template,
        name_or_path=checkpoint.name,  # for messages; the folder may be a staged copy
        **opened.special_tokens_map,
    )


def _cutter(
    student: Engine, host: Host, chat_tokenizer: Any, sizes: Sizes, kind: Kind, start: str
) -> Cutter:
    ours, theirs = (len(engine.encode([start])[0]) for engine in (student, host.engine))
    template_tokens = None
    if chat_tokenizer:
        chat = [{"role": role, "content": "a"} for role in ("user", "assistant")]
        template_tokens = len(student.encode([rendered(chat_tokenizer, chat)])[0])
    return Cutter(
        text_length=sizes.text_length * (1 if kind == "causal" else _SNIPPETS_IN_PASSAGE),
        chat_length=sizes.length,
        in_student=ours / len(start),
        in_either=max(ours, theirs, 1) / len(start),
        template_tokens=template_tokens,
    )


def _take(passages: Iterator[Passage], tokens: float) -> list[Passage]:
    taken = []
    for passage in passages:
        taken.append(passage)
        tokens -= passage.tokens
        if tokens <= 0:
            break
    return taken


def _by_length(passages: Iterator[Passage]) -> Iterator[Passage]:
    """Neighbours get like lengths, since padding costs as much as text."""
    while block := list(islice(passages, _SORTED_PASSAGES)):
        yield from sorted(block, key=lambda passage: passage.tokens)


def _held_out(distinct: Sequence[Passage], sizes: Sizes) -> list[Passage]:
    """At most a tenth of the text. A text of a few passages is measured on itself."""
    least, most = _HELD_OUT_TOKENS
    tokens = min(sizes.tokens / 10, _HELD_OUT_BATCHES * sizes.batch_tokens, most)
    spare = distinct[: len(distinct) // 10] or distinct
    return _take(iter(spare), max(tokens, least))


def _losses(
    checkpoint: Checkpoint, loss: str, lost: float, teaches: bool
) -> tuple[list[str], list[str]]:
    """Also returns warnings."""
    kind = model_kind(checkpoint)
    missing = (
        f"Pruning took the host's pieces of {lost:.0%} of the new tokens in this text, so "
        f"{checkpoint.name} cannot be their teacher. Name the host's own model with --host."
    )
    if loss == "next-token":
        return [loss], []
    if lost > _MOST_LOST or not teaches:
        why = missing if lost > _MOST_LOST else _NOTHING_TO_TEACH
        if loss == "distil" or kind == "encoder":
            raise InputError(why)
        return ["next-token"], [f"Trained by next-token loss alone. {why}"]
    losses = ["distil", "next-token"] if loss == "auto" and kind != "encoder" else ["distil"]
    return losses, [missing] if lost > _SOME_LOST else []
