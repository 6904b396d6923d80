"""The loaded model as its host: with the change of the layers off, and the pruned rows back."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from tokengraft.model.healing.batches import Reading
from tokengraft.model.healing.layers import Layers
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.saving import OUTPUT, Matrices
from tokengraft.model.running.halved import in_precision_of
from tokengraft.model.running.lookups import Padded, Tokens
from tokengraft.model.running.network import MAIN, Network

BIAS = "bias"


def tokens_of(padded: Padded | None, reading: Reading, rows: Mapping[str, Tensor]) -> Tokens:
    """`rows` are those of the reading's replaced tokens. Without any, the model's own are read."""
    padded = padded or reading.by_decoder
    assert padded
    return Tokens(*padded, reading.replaced if len(reading.replaced) else None, rows)


def pruned_rows(plan: HealPlan, network: Network, matrices: Matrices) -> dict[str, Tensor]:
    """Those of each input table and, if there is a head, its rows and biases."""
    host = plan.host

    def read(name: str) -> Tensor:
        if not host.checkpoint:
            return matrices.rows(name, host.pruned)  # there are none
        names = [matrices.stored(name).name, matrices.stored(MAIN).name]  # the host may be tied
        rows = torch.from_numpy(host.rows(names, host.pruned))
        return rows.to(matrices.precision(name))

    rows = {name: read(name).to(network.device) for name in network.tables}
    if network.head:
        rows[OUTPUT] = rows[MAIN] if network.tied else read(OUTPUT).to(network.device)
        biases = np.zeros(len(host.pruned), dtype=np.float32)
        if host.checkpoint and matrices.head_bias:
            biases = host.rows([matrices.head_bias.name], host.pruned)[:, 0]
        rows[BIAS] = torch.from_numpy(biases).to(network.device)
    return rows


class Teacher:
    def __init__(
        self, network: Network, layers: Layers, plan: HealPlan, pruned: Mapping[str, Tensor]
    ) -> None:
        self.network = network
        self.layers = layers
        self.pruned = pruned
        self._new = torch.from_numpy(plan.trained_ids).to(network.device)
        if network.head:  # finding it takes a pass, which must not fall between two steps of a text
            self._logit_rule = network.logit_rule

    def rows(self, slots: Tensor) -> dict[str, Tensor]:
        return {name: self.pruned[name][slots] for name in self.network.tables}

    @torch.no_grad()
    def encoded(self, reading: Reading) -> Tensor:
        tokens = tokens_of(reading.by_encoder, reading, self.rows(reading.slots))
        return self.network.encoded(tokens).float()

    @torch.no_grad()
    def log_chances(self, reading: Reading) -> Tensor:
        rows = self.rows(reading.slots)
        given = tokens_of(reading.by_decoder, reading, rows)
        with self.layers.switched_off():
            logits, hidden = self.network.predicted(
                given, tokens_of(reading.by_encoder, reading, rows)
            )
        logits = self.with_pruned(logits.flatten(0, 1), hidden.flatten(0, 1))
        return logits.log_softmax(1)

    def with_pruned(self, logits: Tensor, hidden: Tensor) -> Tensor:
        """The host's logits from the model's: no new token, and the pruned ones at the end."""
        products = torch.nn.functional.linear(hidden, in_precision_of(hidden, self.pruned[OUTPUT]))
        pruned = self._logit_rule(products.float() + self.pruned[BIAS])
        return torch.cat([logits, pruned], 1).index_fill_(1, self._new, -torch.inf)
