"""A low-rank change of the layers, by PEFT's LoRA. Switched off, it leaves the host."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from tokengraft.errors import InputError, first_line
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.model.layer_changes import LayerChanges
from tokengraft.model.layout.built import loaded_names
from tokengraft.model.layout.kinds import architecture
from tokengraft.model.running.network import Network, shared_weights

_RANK = 16
_ALPHA = 32
_RATE = 1.4e-3
_WIDTH = 576  # at which that rate was found
_ROUTERS = ("gate", "router")  # a token that goes to other experts is no small change
_NAME = "default"


class _BlindTo(nn.Module):
    """Makes a matrix give zero for one input."""

    def __init__(self, given: Tensor) -> None:
        super().__init__()
        self._direction = nn.functional.normalize(given.float(), dim=0)

    def forward(self, matrix: Tensor) -> Tensor:
        return matrix - (matrix * self._direction).sum(1, keepdim=True) * self._direction


class Layers:
    """With nothing wrapped, it changes nothing."""

    def __init__(self) -> None:
        self._wrapped: dict[str, Any] = {}  # by the name of the stored matrix
        self.parameters: list[nn.Parameter] = []

    def __len__(self) -> int:
        return len(self._wrapped)

    def wrap(self, network: Network, checkpoint: Checkpoint, first_token: int) -> None:
        """Wrap the linear maps that text goes through, and that are stored as they are used.

        They stay as they are for the first token of a text. Its state is far larger than any
        other, until the last layers cancel that. A change that takes part in this balance upsets
        it in the other models of the family.
        """
        from peft import LoraConfig, inject_adapter_in_model

        stored_name = _stored_names(network, checkpoint)
        for layer in network.layers:
            targets = {n: stored_name[m] for n, m in layer.named_modules() if m in stored_name}
            targets.pop("", None)
            if not targets:
                continue
            pattern = "|".join(map(re.escape, targets))
            config = LoraConfig(r=_RANK, lora_alpha=_ALPHA, target_modules=pattern)
            try:
                with _whole(layer):
                    inject_adapter_in_model(config, layer, _NAME)
            except (ValueError, TypeError) as error:  # PEFT's refusals
                raise _refusal(checkpoint, first_line(error).partition(". ")[0]) from None
            self._wrapped |= {stored: layer.get_submodule(n) for n, stored in targets.items()}
        if not self._wrapped:
            raise _refusal(checkpoint, "they hold no linear map that is stored as it is used")
        for each in self._wrapped.values():
            self.parameters += [each.lora_A[_NAME].weight, each.lora_B[_NAME].weight]
        for parameter in self.parameters:
            parameter.data = parameter.data.float()
        readers = [each.lora_A[_NAME] for each in self._wrapped.values()]
        for reader, given in network.first_inputs(readers, first_token).items():
            register_parametrization(reader, "weight", _BlindTo(given))

    def rate(self) -> float:
        """An update of a wider matrix adds up over more inputs, so it must be smaller."""
        width = min(max(each.in_features, each.out_features) for each in self._wrapped.values())
        return _RATE * math.sqrt(_WIDTH / max(width, _WIDTH))

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        for each in self._wrapped.values():
            each.enable_adapters(False)
        try:
            yield
        finally:
            for each in self._wrapped.values():
                each.enable_adapters(True)

    @torch.no_grad()
    def changes(self) -> LayerChanges:
        changes = {}
        for name, each in self._wrapped.items():
            left = (each.scaling[_NAME] * each.lora_B[_NAME].weight).cpu().numpy()
            right = each.lora_A[_NAME].weight.cpu().numpy()
            changes[name] = (right.T, left.T) if each.fan_in_fan_out else (left, right)
        return changes


def _stored_names(network: Network, checkpoint: Checkpoint) -> dict[nn.Module, str]:
    from transformers.pytorch_utils import Conv1D

    model = network.model
    shared = shared_weights(model)
    stored = {own: name for name, own in loaded_names(model, checkpoint.tensors).items()}
    found = {}
    for path, module in model.named_modules():
        # Any other subclass of Linear with a `forward` of its own may compute something else.
        is_plain = type(module).forward in (nn.Linear.forward, Conv1D.forward)
        is_linear = is_plain or type(module).__name__ == "FalconLinear"
        is_linear = is_linear and module in network.modules_used
        if not is_linear or path.rpartition(".")[2] in _ROUTERS or id(module.weight) in shared:
            continue
        name = stored.get(f"{path}.weight")
        if name and checkpoint.tensors[name].shape == tuple(module.weight.shape):
            found[module] = name
    return found


@contextmanager
def _whole(layer: Any) -> Iterator[None]:
    """PEFT would take a sharded matrix for one as small as its shard."""
    is_sharded = hasattr(layer, "unshard")
    if is_sharded:
        layer.unshard()
    yield
    if is_sharded:
        layer.reshard()


def _refusal(checkpoint: Checkpoint, reason: str) -> InputError:
    return InputError(
        f"PEFT cannot wrap the layers of {architecture(checkpoint)}: {reason}. Drop --layers."
    )
