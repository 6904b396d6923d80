"""`token_parameters`: what a training script needs to know of a model's layout."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn


def token_parameters(model: Any) -> dict[str, "nn.Parameter"]:
    """A loaded model's input tables, heads and biases by name, each once even if it is tied."""
    from tokengraft.model.layout.built import per_token_tensors  # which imports torch

    found = per_token_tensors(model)
    return {name: parameter for name, parameter in model.named_parameters() if name in found}
