"""Any text model behind one interface: hidden states of ids, with some tokens' rows replaced."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from tokengraft.model.kinds import Kind

_SILENT_FRAMES = 16


@dataclass(frozen=True)
class Tokens:
    """Rows of ids, padded at their ends."""

    ids: Tensor
    mask: Tensor
    slots: Tensor | None = None  # where a token's row is one of `rows`, which; elsewhere -1
    rows: Tensor | None = None

    @classmethod
    def of(cls, lines: Sequence[Sequence[int]], device: torch.device) -> Self:
        longest = max(map(len, lines))
        ids = torch.tensor(
            [[*line, *[-1] * (longest - len(line))] for line in lines], device=device
        )
        return cls(ids.clamp(min=0), ids >= 0)


class _ReachedError(Exception):
    """Ends a forward pass early. Its argument is the state that was wanted."""


def _stop(_: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    raise _ReachedError(arguments[0] if arguments else keywords["hidden_states"])


class Network:
    def __init__(self, model: Any, kind: Kind) -> None:
        self.model, self.kind, self.device = model, kind, model.device
        embedding = model.get_input_embeddings()
        self.matrix: Tensor = embedding.weight
        self.head: Any = None if kind == "encoder" else model.get_output_embeddings()
        self.tied = self.head is not None and self.head.weight.data_ptr() == self.matrix.data_ptr()
        self.hears = model.main_input_name == "input_features"
        self.reads = kind != "causal" and not self.hears  # whether it has an encoder of text
        self._tokens: Tokens | None = None
        for module in model.modules():
            if isinstance(module, nn.Embedding) and module.weight.shape == self.matrix.shape:
                # Some models, such as Gemma, scale a row as they look it up.
                some = torch.arange(64, device=self.device)[None]
                scale = module(some).float().norm() / module.weight[:64].float().norm()
                module.register_forward_hook(partial(self._replace_rows, scale.nan_to_num(1.0)))

    def _replace_rows(self, scale: Tensor, _: nn.Module, __: Any, output: Tensor) -> Tensor:
        tokens = self._tokens
        if tokens is None or tokens.slots is None or tokens.rows is None or not len(tokens.rows):
            return output
        slots = tokens.slots.reshape(output.shape[:-1])
        rows = nn.functional.embedding(slots.clamp(min=0), tokens.rows * scale)
        return torch.where(slots[..., None] >= 0, rows.to(output.dtype), output)

    @contextmanager
    def _reading(self, tokens: Tokens) -> Iterator[None]:
        self._tokens = tokens
        try:
            yield
        finally:
            self._tokens = None

    def encoded(self, tokens: Tokens) -> Tensor:
        """The encoder's last states."""
        has_decoder = getattr(self.model.config, "is_encoder_decoder", False)
        encoder = self.model.get_encoder() if has_decoder else self.model
        with self._reading(tokens):
            states: Tensor = encoder(input_ids=tokens.ids, attention_mask=tokens.mask.long())[0]
        return states

    def decoded(self, tokens: Tokens, source: Tokens, layer: int | None = None) -> Tensor:
        """What the head is given or, with `layer`, that layer. An encoder reads `source` first."""
        inputs = self._decoder_inputs(tokens, source)
        wanted = self.head if layer is None else self.decoder_layers[layer]
        with self._reading(tokens), wanted.register_forward_pre_hook(_stop, with_kwargs=True):
            try:
                self.model(**inputs)
            except _ReachedError as reached:
                states: Tensor = reached.args[0]
        return states

    def _decoder_inputs(self, tokens: Tokens, source: Tokens) -> dict[str, Any]:
        if self.kind == "causal":
            return {"input_ids": tokens.ids, "use_cache": False}
        from transformers.modeling_outputs import BaseModelOutput

        inputs: dict[str, Any] = {"decoder_input_ids": tokens.ids, "use_cache": False}
        if self.hears:
            context: Any = self._silence.expand(len(tokens.ids), -1, -1)
        else:
            with torch.no_grad():
                context, inputs["attention_mask"] = self.encoded(source), source.mask.long()
        return inputs | {"encoder_outputs": BaseModelOutput(last_hidden_state=context)}

    @cached_property
    def _silence(self) -> Tensor:
        """What Whisper's decoder attends to, since there is only text."""
        config = self.model.config
        shape = (1, config.num_mel_bins, 2 * config.max_source_positions)
        floor = torch.full(shape, -1.5, device=self.device, dtype=self.model.dtype)
        states: Tensor = self.model.get_encoder()(floor)[0]
        return states[:, :: max(states.shape[1] // _SILENT_FRAMES, 1)]

    @cached_property
    def _trial(self) -> Tokens:
        return Tokens.of([[5, 6]], self.device)

    def _layers_run_by(self, run: Callable[[], object]) -> list[nn.Module]:
        """The largest list of modules that a pass goes through, which leaves out a vision tower."""
        used: list[nn.ModuleList] = []
        with ExitStack() as hooks, torch.no_grad():
            for layers in self.model.modules():
                if isinstance(layers, nn.ModuleList) and len(layers):
                    note = partial(lambda layers, *_: used.append(layers), layers)
                    hooks.enter_context(layers[0].register_forward_pre_hook(note))
            run()
        return [*max(used, key=lambda m: sum(p.numel() for p in m.parameters()), default=[])]

    @cached_property
    def encoder_layers(self) -> list[nn.Module]:
        return self._layers_run_by(lambda: self.encoded(self._trial)) if self.reads else []

    @cached_property
    def decoder_layers(self) -> list[nn.Module]:
        if not self.head:
            return []
        inputs = self._decoder_inputs(self._trial, self._trial)
        return self._layers_run_by(lambda: self.model(**inputs))

    @cached_property
    def _squash(self) -> tuple[float, float]:
        """The factor on the head's output and the cap on the result, found by trying."""

        def ramp(_: nn.Module, __: Any, output: Tensor) -> Tensor:
            values = torch.zeros_like(output)
            values[..., 1], values[..., 2] = 1.0, 8192.0
            return values

        inputs = self._decoder_inputs(self._trial, self._trial)
        with self.head.register_forward_hook(ramp), torch.no_grad():
            zero, one, large = self.model(**inputs).logits[0, 0, :3].tolist()
        factor, cap = one - zero, large - zero
        return (
            (cap * math.atanh(factor / cap), cap) if factor < cap < 4096 * factor else (factor, 0)
        )

    def logits(self, products: Tensor) -> Tensor:
        """From what the head's matrix and bias give."""
        factor, cap = self._squash
        return cap * torch.tanh(products * (factor / cap)) if cap else products * factor

    @property
    def logit_factor(self) -> float:
        return self._squash[0]
