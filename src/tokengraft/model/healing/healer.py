"""A loaded model with its text: what the stages share, and the held-out loss that judges them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.framing import Frame, frame_of, leading_id
from tokengraft.model.healing.batches import fit_batches, other_text
from tokengraft.model.healing.distilling import Distiller
from tokengraft.model.healing.head import Head, States
from tokengraft.model.healing.job import Job
from tokengraft.model.healing.output_initialisation import Geometry, closed_form
from tokengraft.model.healing.rows import Rows, RowsOf
from tokengraft.model.healing.teacher import Lesson
from tokengraft.model.healing.text import BREAK
from tokengraft.model.network import Network, Tokens
from tokengraft.model.torch_loading import longest_context

NATS_PER_ERROR = 3.0  # what a unit of the hidden states' relative error costs a token, roughly
_HELD_OUT_BATCHES = 5
_HELD_OUT_SECONDS = 10
_LINE_CHARACTERS = 200
_LINES_PER_BATCH = 12


class Healer:
    def __init__(self, network: Network, job: Job, pooling: str) -> None:
        self.network, self.job, self.text = network, job, job.text
        self.rows = Rows(network, job.pieces, job.options.untie)
        self.shape, self._engine = fit_batches(network), job.tokenizer.engine
        self.known = torch.tensor([t not in job.unknown for t in job.pieces], device=network.device)
        longest = min(longest_context(network.model) - 2, 256)
        self.distiller = Distiller(self.rows, job.teacher, self._engine, pooling, longest)
        self.encoder_frame = frame_of(self._engine)
        self.decoder_frame: Frame = (_lead(network, job.tokenizer), ())
        self.sample_batches = _HELD_OUT_BATCHES
        self.senses: torch.nn.Module | None = None

    @cached_property
    def head(self) -> Head:
        return Head(self.rows)

    def states(self, stream: np.ndarray, rows_of: RowsOf) -> States:
        """Rows that each start a document, filled with running text."""
        lead, length = list(self.decoder_frame[0]), min(self.shape.length, len(stream))
        length = min(length, longest_context(self.network.model) - len(lead))
        ids = np.where(stream == BREAK, lead[0], stream)[: len(stream) // length * length]
        lines, (before, after) = ids.reshape(-1, length).tolist(), self.encoder_frame
        given, source, targets = (
            Tokens.of(each, self.network.device)
            for each in (
                [lead + x[:-1] for x in lines],
                [[*before, *x, *after] for x in lines],
                lines,
            )
        )
        source = self.rows.read_as(source, rows_of) if self.network.reads else source
        hidden = self.network.decoded(self.rows.read_as(given, rows_of), source)
        return self.head.states(hidden[:, len(lead) - 1 :].flatten(0, 1), targets.ids.flatten())

    def _batches(self, lines: Sequence[str]) -> list[np.ndarray]:
        stream = np.array([t for ids in self._engine.iterate(lines) for t in (*ids, BREAK)])
        size = self.shape.rows * self.shape.length
        return np.split(stream, range(size, len(stream), size))

    def _held_out_states(self) -> Iterator[States]:
        for batch in self._batches(self.text.held_out)[: self.sample_batches]:
            yield self.states(batch, self.rows.inputs)

    @cached_property
    def _held_out_lessons(self) -> list[list[tuple[bool, list[Lesson]]]]:
        """Batches, each for the encoder or the decoder or both."""
        lines = [line[:_LINE_CHARACTERS] for line in self.text.held_out]
        sides = [(True, self.encoder_frame)] * self.network.reads
        sides += [(False, self.decoder_frame)] * bool(self.network.head)
        return [
            [
                (side, self.distiller.lessons(lines[at : at + _LINES_PER_BATCH], frame))
                for side, frame in sides
            ]
            for at in range(0, len(lines), _LINES_PER_BATCH)[: 2 * _HELD_OUT_BATCHES]
        ]

    def _held_out_errors(self) -> Iterator[float]:
        batches = self._held_out_lessons[: 2 * self.sample_batches]
        for pair in (batches[at : at + 2] for at in range(0, len(batches), 2)):
            yield float(np.mean([self.error(batch, self.rows.inputs).item() for batch in pair]))

    def _for_a_while(self, batches: Iterable[Any]) -> list[Any]:
        """As many as a few seconds give. Later checks then take no more."""
        started, taken = time.monotonic(), []
        for batch in batches:
            taken.append(batch)
            if time.monotonic() - started > _HELD_OUT_SECONDS:
                self.sample_batches = len(taken)
                break
        return taken

    @torch.no_grad()
    def survey(self, sample_batches: int) -> float:
        """Look at the model as it was given, and return its held-out loss.

        A slow device takes a smaller sample, unless an earlier run of this job has set its size.
        """
        self.sample_batches = sample_batches or _HELD_OUT_BATCHES
        sized: Callable[..., list[Any]] = list if sample_batches else self._for_a_while
        if not self.network.head:
            return float(np.mean(sized(self._held_out_errors())))
        own, rows = reduce(add, sized(self._held_out_states())), self.rows
        writes = self.network.kind == "causal" and self.sample_batches == _HELD_OUT_BATCHES
        lead, new = list(self.decoder_frame[0]), list(self.job.changes.pieces)
        others = self._batches(other_text(self.network, self._engine, lead, new, writes))
        self.other = reduce(add, (self.states(batch, rows.inputs) for batch in others))
        self.geometry = Geometry.of(own.hidden, self.other.hidden, self.network.logit_factor)
        counts = np.pad(self.text.counts, (0, len(rows.output)))
        closed = closed_form(rows, self.head, self.geometry, counts, self.known, own + self.other)
        given, derived = (
            self.head.nats(own, each).mean().item() for each in (rows.outputs, closed)
        )
        self.closed_form = closed if derived < given else None  # healed rows may be better
        return self._with_errors(given)

    @torch.no_grad()
    def held_out_loss(self) -> float:
        """Nats a token for a causal model, the error against the host for an encoder, or both."""
        if not self.network.head:
            return self._with_errors(0.0)
        nats = self.head.nats(reduce(add, self._held_out_states()), self.rows.outputs)
        return self._with_errors(nats.mean().item())

    def _with_errors(self, nats: float) -> float:
        if self.network.kind == "causal" or "distil" not in self.job.stages:
            return nats
        error = float(np.mean([*self._held_out_errors()]))
        return nats + error * (NATS_PER_ERROR if self.network.head else 1.0)

    def error(self, batch: Sequence[tuple[bool, list[Lesson]]], rows_of: RowsOf) -> Tensor:
        losses = (self.distiller.decoder_loss, self.distiller.encoder_loss)
        return torch.stack([losses[side](lessons, rows_of) for side, lessons in batch]).sum()


def _lead(network: Network, tokenizer: LoadedTokenizer) -> list[int]:
    """What a decoder is given before a text."""
    start = getattr(network.model.config, "decoder_start_token_id", None)
    if network.kind != "encoder-decoder" or start is None:
        return [leading_id(tokenizer)]
    return list((network.hears and frame_of(tokenizer.engine)[0]) or [start])
