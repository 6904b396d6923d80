"""What the student predicts of a batch, and how well, beside the host."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tokengraft.model.healing.batches import Batch
from tokengraft.model.healing.saving import Matrices
from tokengraft.model.healing.teacher import tokens_of
from tokengraft.model.running.lookups import Padded
from tokengraft.model.running.network import Network

CLEAR_LEAD = 0.5  # see `lead`
_LEAST_LOGIT = -1e4  # for a token that a model suppresses


class Head:
    """The model's logits, with other rows for the trained tokens."""

    def __init__(self, network: Network, matrices: Matrices, ids: np.ndarray) -> None:
        self._network = network
        self._ids = torch.from_numpy(ids).to(network.device)
        self._biases = matrices.biases(ids).to(network.device)

    def log_chances(
        self, batch: Batch, read: Mapping[str, Tensor], written: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """For each position, with the hidden state from which they come.

        `read` has the rows of the batch's trained tokens, and `written` those of all, in blocks.
        With neither, the model is run as it is.
        """
        reading = batch.student
        given = tokens_of(reading.by_decoder, reading, read)
        logits, hidden = self._network.predicted(
            given, tokens_of(reading.by_encoder, reading, read)
        )
        hidden = hidden.flatten(0, 1)
        logits = logits.flatten(0, 1).float()
        if written:
            products = torch.cat([hidden @ rows.to(hidden.dtype).T for rows in written], 1).float()
            logits = logits.index_copy(
                1, self._ids, self._network.logit_rule(products + self._biases)
            )
        logits.data.clamp_(min=_LEAST_LOGIT)  # in place, since a copy of the logits is large
        return logits.log_softmax(1), hidden


def _of_next_token(values: Tensor, tokens: Padded | None) -> Tensor:
    """For each row and position, the value in the next token's column, or 0 past the last."""
    assert tokens
    found = values.gather(1, tokens.ids.roll(-1, 1).reshape(-1, 1)).view_as(tokens.ids)
    return torch.where(nn.functional.pad(tokens.mask[:, 1:], (0, 1)), found, 0.0)


def next_token_nats(log_chances: Tensor, batch: Batch) -> Tensor:
    """For each row, over the tokens that the model is to write."""
    assert batch.is_written is not None
    return -(_of_next_token(log_chances, batch.student.by_decoder) * batch.is_written).sum(1)


def host_nats(log_chances: Tensor, batch: Batch) -> Tensor:
    """For each row, over all of the host's tokens."""
    return -_of_next_token(log_chances, batch.host_columns).clamp(min=_LEAST_LOGIT).sum(1)


def lead(of_host: Tensor, log_chances: Tensor, batch: Batch) -> Tensor:
    """For each row, by how many nats for a token the student predicts it better than the host."""
    tokens = batch.student.by_decoder
    assert tokens
    return (of_host + _of_next_token(log_chances, tokens).sum(1)) / tokens.mask.sum(1)
