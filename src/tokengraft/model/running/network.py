"""Any text model behind one interface: hidden states of ids, with some tokens' rows replaced."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from tokengraft.model.layout import Role
from tokengraft.model.layout.built import per_token_tensors
from tokengraft.model.layout.kinds import Kind
from tokengraft.model.running.lookups import Tokens, intercept_lookups

MAIN = "input"  # the name of the main input table; any others are input2, input3 and so on
_SILENT_FRAMES = 16
_TRIAL_IDS = range(20, 36)

Names = tuple[str, ...]  # of one tensor in a model's state; a tied one has several


class UnsupportedError(Exception):
    """The model is built in a way that cannot be handled. The message says how."""


@dataclass(frozen=True)
class LogitRule:
    """What a model does to its head's output: `cap * tanh(factor * output / cap)`."""

    factor: float
    cap: float  # 0 for none

    def __call__(self, output: Tensor) -> Tensor:
        if self.cap:
            return self.cap * torch.tanh(output * (self.factor / self.cap))
        return output if self.factor == 1 else self.factor * output


class Network:
    """It goes through the model's own `forward` alone, so the weights may lie anywhere."""

    def __init__(self, model: Any, kind: Kind) -> None:
        self.model = model
        self.kind = kind
        self.device = model.device
        self.takes_audio = takes_audio(model, kind)
        self.has_text_encoder = kind != "causal" and not self.takes_audio
        self.precision = torch.float32  # in which it computes, as a first pass shows
        self._tokens: Tokens | None = None
        self._looked_up: list[Names] = []
        self.tables: dict[str, Names] = {}

        tensors = model.state_dict(keep_vars=True)
        heads = {}
        self._table_modules: list[nn.Module] = []
        for name, tensor in per_token_tensors(model).items():
            owner = model.get_submodule(name.rpartition(".")[0])
            names = tuple(other for other in tensors if tensors[other] is tensors[name])
            if tensor.role == Role.INPUT and owner not in self._table_modules:
                self._table_modules.append(owner)
                intercept_lookups(owner, tensor.shape, partial(self._on_lookup, names))
            elif tensor.role == Role.HEAD and name.endswith(".weight"):
                heads[owner] = names
        self.head: Any = None
        self.head_names: Names = ()
        if kind != "encoder":
            self.head = model.get_output_embeddings() or next(iter(heads), None)
            if self.head not in heads:
                raise UnsupportedError("its head is not one matrix with a row for each token")
            self.head_names = heads[self.head]
        self._find_tables()

    @torch.no_grad()
    def _find_tables(self) -> None:
        """The input tables are those that a pass over text looks tokens up in."""
        of_encoder = []
        if self.has_text_encoder:
            of_encoder = self._tables_used(lambda: self.encoded(self._trial))
        of_decoder = []
        if self.head:
            inputs = self._decoder_inputs(self._trial, self._trial)
            of_decoder = self._tables_used(lambda: self.model(**inputs))
        tables = list(dict.fromkeys([*of_decoder, *of_encoder]))
        if not tables:
            raise UnsupportedError("it does not look tokens up in an embedding")
        tables.sort(key=lambda names: names != self.head_names)
        self.tables = {MAIN if n == 1 else f"{MAIN}{n}": t for n, t in enumerate(tables, 1)}

    def _tables_used(self, run: Callable[[], object]) -> list[Names]:
        self._looked_up = []
        run()
        return self._looked_up

    def _on_lookup(self, table: Names, ids: Tensor, rows: Tensor) -> Tensor:
        if not self.tables:
            self._looked_up.append(table)
            self.precision = rows.dtype
        for name, known in self.tables.items():
            if known == table and self._tokens:
                return self._tokens.with_replacements(name, ids, rows)
        return rows

    @property
    def tied(self) -> bool:
        return self.head_names == self.tables[MAIN]

    @contextmanager
    def reading(self, tokens: Tokens) -> Iterator[None]:
        """In this block, the model looks up the rows that these tokens bring."""
        self._tokens = tokens
        try:
            yield
        finally:
            self._tokens = None

    @contextmanager
    def watching_head(self) -> Iterator[list[Tensor]]:
        """The list gains what the head is given, each time that it is called."""
        given: list[Tensor] = []

        def note(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            given.append(arguments[0].to(self.device))

        with self.head.register_forward_pre_hook(note):
            yield given

    @cached_property
    def _encoder(self) -> Callable[..., Any]:
        has_decoder = getattr(self.model.config, "is_encoder_decoder", False)
        encoder = self.model.get_encoder() if has_decoder else self.model
        # An embedder that is built on a decoder would keep a cache, which recomputing fills twice.
        has_cache = "use_cache" in inspect.signature(encoder.forward).parameters
        return partial(encoder, use_cache=False) if has_cache else encoder

    def encoded(self, tokens: Tokens) -> Tensor:
        """The encoder's last states."""
        with self.reading(tokens):
            outputs = self._encoder(input_ids=tokens.ids, attention_mask=tokens.mask.long())
        states: Tensor = outputs[0].to(self.device)
        return states

    def predicted(self, tokens: Tokens, source: Tokens) -> tuple[Tensor, Tensor]:
        """The logits, and what the head was given for them. An encoder reads `source` first."""
        inputs = self._decoder_inputs(tokens, source)
        with self.reading(tokens), self.watching_head() as given:
            logits = self.model(**inputs).logits
        if not given:
            raise UnsupportedError("it gives its logits without calling its head")
        return logits.to(self.device), _by_position(given[0], tokens)

    def _decoder_inputs(self, tokens: Tokens, source: Tokens) -> dict[str, Any]:
        if self.kind == "causal":
            return {"input_ids": tokens.ids, "use_cache": False}
        inputs: dict[str, Any] = {"decoder_input_ids": tokens.ids, "use_cache": False}
        if self.takes_audio:
            context: Any = self._silence.expand(len(tokens.ids), -1, -1)
        else:
            context = self.encoded(source)
            inputs["attention_mask"] = source.mask.long()
        return inputs | {"encoder_outputs": _encoder_output(context)}

    @cached_property
    def _silence(self) -> Tensor:
        return silence(self.model)

    @cached_property
    def _trial(self) -> Tokens:
        return Tokens.of([_TRIAL_IDS], self.device)

    @cached_property
    @torch.no_grad()
    def modules_used(self) -> set[nn.Module]:
        """Those that a pass over text goes through, which leaves out a vision tower."""
        used = set[nn.Module]()
        with ExitStack() as hooks:
            for module in self.model.modules():
                hooks.enter_context(module.register_forward_pre_hook(lambda m, _: used.add(m)))
            if self.head:
                self.predicted(self._trial, self._trial)
            else:
                self.encoded(self._trial)
        return used

    @torch.no_grad()
    def first_inputs(self, modules: Iterable[nn.Module], token: int) -> dict[nn.Module, Tensor]:
        """What each of these modules is given for the first token of a text, if it is called."""
        given: dict[nn.Module, Tensor] = {}

        def note(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            states = arguments[0]
            if states.numel():  # an expert may get no token
                given.setdefault(module, states.reshape(-1, states.shape[-1])[0].clone())

        tokens = Tokens.of([[token, *_TRIAL_IDS]], self.device)
        with ExitStack() as hooks:
            for module in modules:
                hooks.enter_context(module.register_forward_pre_hook(note))
            self.predicted(tokens, tokens)
        return given

    @cached_property
    def layers(self) -> list[nn.Module]:
        return [layer for layer in layers_of(self.model) if layer in self.modules_used]

    def looks_up_tokens(self, layer: nn.Module) -> bool:
        return any(module in self._table_modules for module in layer.modules())

    @cached_property
    @torch.no_grad()
    def logit_count(self) -> int:
        return int(self.predicted(self._trial, self._trial)[0].shape[-1])

    @cached_property
    @torch.no_grad()
    def logit_rule(self) -> LogitRule:
        """Found by making the head give known values, and reading the logits that result."""
        probes = torch.tensor([0.0, 1.0, 8192.0])

        def fake(_: nn.Module, __: Any, output: Tensor) -> Tensor:
            values = output.new_zeros(output.shape)
            values.view(-1, output.shape[-1])[:3] = probes[:, None].to(output)
            return values

        with self.head.register_forward_hook(fake):
            logits, _ = self.predicted(self._trial, self._trial)
        at_zero, at_one, at_large = logits[0, :3].float()
        plain = int(at_zero.abs().argmin())  # a token that has no bias, and is not suppressed
        factor, cap = ((each[plain] - at_zero[plain]).item() for each in (at_one, at_large))
        if factor < cap < 4096 * factor:
            return LogitRule(cap * math.atanh(factor / cap), cap)
        return LogitRule(factor, 0.0)


def shared_weights(model: nn.Module) -> set[int]:
    """The `id` of each weight that the model holds under several names."""
    uses = Counter(id(p) for _, p in model.named_parameters(remove_duplicate=False))
    return {weight for weight, count in uses.items() if count > 1}


def layers_of(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists of modules."""
    for child in module.children():
        if isinstance(module, nn.ModuleList) and not isinstance(child, nn.ModuleList):
            yield child
        else:
            yield from layers_of(child)


def takes_audio(model: Any, kind: Kind) -> bool:
    return kind == "encoder-decoder" and bool(model.main_input_name == "input_features")


def silence(model: Any) -> Tensor:
    """What Whisper's decoder attends to, since there is only text."""
    config = model.config
    if not (hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions")):
        raise UnsupportedError("its encoder takes sound in another form than Whisper's")
    shape = (1, config.num_mel_bins, 2 * config.max_source_positions)
    floor = torch.full(shape, -1.5, device=model.device, dtype=model.dtype)
    states: Tensor = model.get_encoder()(floor)[0]
    return states[:, :: max(states.shape[1] // _SILENT_FRAMES, 1)]


def _encoder_output(states: Tensor) -> Any:
    """With the empty fields that a mixture of experts looks for too."""
    from transformers.modeling_outputs import BaseModelOutput

    output = BaseModelOutput(last_hidden_state=states)
    for name in ("router_probs", "router_logits", "global_attentions"):
        object.__setattr__(output, name, None)
    return output


def _by_position(states: Tensor, tokens: Tokens) -> Tensor:
    """States as (line, position, values), however a model arranges them between its layers."""
    lines, length = tokens.ids.shape
    if states.dim() == 4 and states.shape[1:3] == (lines, length):  # Gemma 3n's parallel streams
        states = states.permute(1, 2, 0, 3)
    elif states.shape[:2] != (lines, length) and states.shape[:2] == (length, lines):
        states = states.transpose(0, 1)
    elif states.dim() == 2:
        states = states.reshape(lines, length, -1)
    if states.shape[:2] != (lines, length):
        raise UnsupportedError("its hidden states are not one vector for each token")
    return states.flatten(2)
