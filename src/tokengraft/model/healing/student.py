"""All that is trained, as one module whose `forward` gives the loss.

The frozen model is no part of it. So the processes of a job average and store only what is
trained, however the model itself is shared out among them.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tokengraft.model.healing.batches import Batch, Batcher
from tokengraft.model.healing.encoder_loss import encoder_error
from tokengraft.model.healing.head import CLEAR_LEAD, Head, host_nats, lead, next_token_nats
from tokengraft.model.healing.loss import Nodes, divergence, host_targets
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.rows import TrainedRows
from tokengraft.model.healing.saving import OUTPUT
from tokengraft.model.healing.teacher import Teacher, tokens_of

NATS_PER_ERROR = 3.0  # what a unit of an encoder's error costs its decoder for a token, roughly
_NEXT_TOKEN = 0.3  # its weight beside the divergence


class Student(nn.Module):
    def __init__(
        self,
        plan: HealPlan,
        batcher: Batcher,
        teacher: Teacher,
        head: Head,
        rows: TrainedRows,
        pooling: str,
    ) -> None:
        super().__init__()
        self.rows = rows
        self.factors = nn.ParameterList(teacher.layers.parameters)
        self._network = teacher.network
        self._teacher = teacher
        self._head = head
        self._pooling = pooling
        self._of_step: list[tuple[Tensor, Tensor]] = []
        self._distils = "distil" in plan.losses
        self._predicts = "next-token" in plan.losses
        if self._distils and self._network.head:
            self._pieces = batcher.logit_count
            self._own_nodes = Nodes(batcher.student_trie, self._network.device)
            self._host_nodes = Nodes(batcher.host_trie, self._network.device)

    def forward(self, batch: Batch | None) -> Tensor:
        """The loss, summed over the tokens of one pass. A call without a batch ends the step."""
        return self._loss(batch) if batch else self._end_of_step()

    def _written(self) -> list[Tensor]:
        """The head's trained rows. A step computes them once, and its passes use copies."""
        if not self._of_step:
            blocks = self.rows.all_of(OUTPUT)
            self._of_step = [(rows, rows.detach().requires_grad_()) for rows in blocks]
        return [copy for _, copy in self._of_step]

    def _end_of_step(self) -> Tensor:
        """Its gradient is the one that the passes left on the copies."""
        # Every process must find a gradient to average for each parameter, though its text may
        # hold no trained token, or reach only some experts.
        terms = [0 * each.sum() for each in self.parameters()]
        for rows, copy in self._of_step:
            assert copy.grad is not None
            terms.append((rows * copy.grad).sum())
        self._of_step = []
        return torch.stack([term.to(self.rows.movable.device) for term in terms]).sum()

    def _loss(self, batch: Batch) -> Tensor:
        network = self._network
        read = {name: self.rows.of(name, batch.selection) for name in network.tables}
        loss = 0 * sum(each.sum() for each in read.values())  # its text may hold no trained token
        if self._distils and network.has_text_encoder:
            theirs = self._teacher.encoded(batch.host)
            ours = network.encoded(tokens_of(batch.student.by_encoder, batch.student, read))
            error = encoder_error(ours.float(), theirs, batch, self._pooling)
            loss = loss + (NATS_PER_ERROR if network.head else 1) * error
        if network.head:
            loss = loss + self._decoder_loss(batch, read)
        assert isinstance(loss, Tensor)
        return loss

    def _decoder_loss(self, batch: Batch, read: Mapping[str, Tensor]) -> Tensor:
        written = self._written()
        if not batch.cuts:
            return next_token_nats(self._head.log_chances(batch, read, written)[0], batch).sum()
        of_host = self._teacher.log_chances(batch.host)
        theirs = host_nats(of_host, batch)
        targets = host_targets(of_host.exp_(), self._host_nodes, batch.cuts, self._pieces)
        del of_host

        log_chances, _ = self._head.log_chances(batch, read, written)
        distances = divergence(log_chances, self._own_nodes, batch.cuts, targets)
        if not self._predicts:
            return distances.sum()
        # Where the student predicts a text clearly better than the host, it learns from that alone.
        trust = (1 - lead(theirs, log_chances.detach(), batch) / CLEAR_LEAD).clamp(0, 1)
        assert batch.is_written is not None
        trust = trust.masked_fill(~batch.is_written.any(1), 1)  # the host's own text
        distances = distances.view(len(trust), -1)
        return (trust * distances.sum(1) + _NEXT_TOKEN * next_token_nats(log_chances, batch)).sum()

    def groups(self) -> Iterator[dict[str, Any]]:
        """For the optimizer. Each has the `peak` of its learning rate."""
        yield from self.rows.groups()
        if self.factors:
            yield {"params": list(self.factors), "peak": self._teacher.layers.rate()}
