"""How much a step takes on, and what the model is shown beside the corpus."""

from dataclasses import dataclass
from itertools import chain

import torch

from tokengraft.measure.probe import PROBE
from tokengraft.model.memory import checkpoint_activations, free_bytes
from tokengraft.model.network import Network
from tokengraft.model.torch_loading import longest_context
from tokengraft.vocab import Engine

_CPU_SHAPE, _GPU_SHAPE = (4, 96), (16, 256)
_FLOATS_PER_WIDTH = 24  # that a layer keeps for the gradient, for each token
_SMALL_MODEL = 200_000_000
_CPU_BYTES = 700 << 20
_SAMPLED = (32, 24)  # texts, and tokens in each


@dataclass(frozen=True)
class Shape:
    rows: int
    length: int


def fit_batches(network: Network) -> Shape:
    """Keep activations if they fit; or else compute them twice, and then take fewer rows."""
    device, width = network.device, network.matrix.shape[1]
    layers = [*network.encoder_layers, *network.decoder_layers]
    rows, length = _CPU_SHAPE if device.type == "cpu" else _GPU_SHAPE
    length = min(length, longest_context(network.model) - 1)
    room, per_layer = free_bytes(device) // 3, 4 * _FLOATS_PER_WIDTH * width * length
    if device.type == "cpu":
        is_small = sum(p.numel() for p in network.model.parameters()) < _SMALL_MODEL
        room = min(room, _CPU_BYTES if is_small else _CPU_BYTES // 3)
    if rows * per_layer * len(layers) > room:
        checkpoint_activations(layers)
        per_row = per_layer * (2 + len(layers) / _FLOATS_PER_WIDTH)
        rows = max(min(rows, int(room / per_row)), 1)
    return Shape(rows, length)


@torch.no_grad()
def other_text(
    network: Network, engine: Engine, lead: list[int], new: list[int], sample: bool
) -> list[str]:
    """Text that the model knew: the probe and, with `sample`, what it writes unasked."""
    texts = list(chain(*PROBE.values()))
    if not sample:
        return texts
    prompt = torch.tensor([lead] * _SAMPLED[0], device=network.device)
    count = min(_SAMPLED[1], longest_context(network.model) - len(lead))
    plain = {
        "temperature": 1.0,
        "top_k": 0,
        "top_p": 1.0,
        "repetition_penalty": 1.0,
        "num_beams": 1,
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        written = network.model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=True,
            suppress_tokens=new,
            min_new_tokens=count,
            max_new_tokens=count,
            max_length=None,
            pad_token_id=lead[0],
            **plain,
        )
    return texts + engine.decode(written[:, len(lead) :].tolist())
