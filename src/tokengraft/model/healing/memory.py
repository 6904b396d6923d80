"""How much of a step fits the device at one time. This changes the speed, and never the result."""

import math
from dataclasses import dataclass

from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.processes import Processes
from tokengraft.model.running.memory import checkpoint_activations, free_bytes
from tokengraft.model.running.network import Network

_CPU_BYTES = 1400 << 20  # for a pass and all that is trained
_LEAST_CPU_BYTES = 500 << 20
_CPU_PASS = 224  # tokens; more rows would gain no speed there, and need padding
_SHARE_OF_FREE = 0.6
_VALUES_PER_WIDTH = 32  # that a layer keeps for the gradient, for each token
_COPIES_OF_LOGITS = 8  # in float32: the host's, the targets, the student's and their gradients
_WORTHWHILE_PASS = 2048  # tokens; if fewer fit a GPU, activations are computed twice instead
# Two changes, each with a gradient and two moments, and passing copies.
_BYTES_PER_TRAINED_VALUE = 80
_MOST_TEXTS_ON_CPU = 32
_MOST_TEXTS_ON_GPU = 256


@dataclass(frozen=True)
class Room:
    pass_tokens: int
    texts: int  # that the host writes at once


def make_room(network: Network, plan: HealPlan, width: int, processes: Processes) -> Room:
    """Activations are kept if they fit. If not, they are computed again for the gradient."""
    device = network.device
    free = free_bytes(device)
    trained_bytes = _BYTES_PER_TRAINED_VALUE * len(plan.trained) * width
    if device.type == "cpu":
        allowed = max(_CPU_BYTES - trained_bytes, _LEAST_CPU_BYTES)
        room = min(free / processes.on_this_machine * _SHARE_OF_FREE, allowed)
        wanted = min(plan.sizes.length, plan.sizes.batch_tokens)
    else:
        room = (free - trained_bytes) * _SHARE_OF_FREE
        wanted = min(_WORTHWHILE_PASS, plan.sizes.batch_tokens // processes.count)
    room = min(processes.gathered(room))

    state_bytes = network.precision.itemsize * width
    layers = len(network.layers)
    logit_bytes = 4 * _COPIES_OF_LOGITS * network.logit_count if network.head else 0
    token_bytes = logit_bytes + _VALUES_PER_WIDTH * state_bytes * max(layers, 1)
    if wanted * token_bytes > room and token_bytes > 1.2 * logit_bytes:
        # A look-up that is run again would no longer see the rows in training.
        checkpoint_activations(x for x in network.layers if not network.looks_up_tokens(x))
        token_bytes = logit_bytes + (2 * _VALUES_PER_WIDTH + layers) * state_bytes

    cache_bytes = state_bytes * max(layers, 1) * plan.sizes.length
    most_texts = _MOST_TEXTS_ON_CPU if device.type == "cpu" else _MOST_TEXTS_ON_GPU
    most_tokens = _CPU_PASS if device.type == "cpu" else math.inf
    return Room(
        pass_tokens=max(int(min(room / token_bytes, most_tokens)), 1),
        texts=max(int(min(room / cache_bytes, most_texts)), 1),
    )
