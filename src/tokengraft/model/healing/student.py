"""All that is trained, as one module whose `forward` gives the loss.

The frozen model is no part of it. So the processes of a job average and store only what is
trained, however the model itself is shared out among them.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from tokengraft.model.healing.batches import Batch, Batcher
from tokengraft.model.healing.encoder_loss import encoder_error
from tokengraft.model.healing.head import CLEAR_LEAD, Head, host_nats, lead, next_token_nats
from tokengraft.model.healing.loss import Nodes, divergence, host_targets
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.rows import TrainedRows
from tokengraft.model.healing.saving import OUTPUT
from tokengraft.model.healing.teacher import Teacher, tokens_of
from tokengraft.model.running.network import MAIN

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
        self.factors = nn.ParameterList(teacher.layers.parameters())
        self._network = teacher.network
        self._teacher = teacher
        self._head = head
        self._pooling = pooling
        self._of_step: tuple[Tensor, Tensor] | None = None
        self._distils = "distil" in plan.losses
        self._predicts = "next-token" in plan.losses
        if self._distils and self._network.head:
            self._pieces = batcher.logit_count
            self._own_nodes = Nodes(batcher.student_trie, self._network.device)
            self._host_nodes = Nodes(batcher.host_trie, self._network.device)

    def _written(self, is_last: bool) -> Tensor:
        """The head's trained rows. A step computes them once, for all of its passes.

        Earlier passes leave their gradient on a copy, and the last one takes it along.
        """
        if self._of_step is None:
            rows = self.rows.all_of(OUTPUT)
            self._of_step = (rows, rows.detach().requires_grad_())
        rows, copy = self._of_step
        if not is_last:
            return copy
        self._of_step = None
        if (earlier := copy.grad) is not None:
            rows.register_hook(earlier.add_)
        return rows

    def forward(self, batch: Batch, is_last: bool) -> Tensor:
        """Summed over the tokens of one pass, which may be the last of its step."""
        network = self._network
        written = self._written(is_last) if network.head else None
        read = {}
        for name in network.tables:
            if written is not None and self.rows.is_tied and name == MAIN:
                read[name] = written[batch.student.slots]
            else:
                read[name] = self.rows.of(name, batch.selection)
        # Every process must find a gradient to average for each parameter, though its text may
        # hold no trained token, or reach only some experts.
        loss = 0 * sum(each.sum() for each in (*read.values(), *(self.factors if is_last else ())))

        if self._distils and network.has_text_encoder:
            theirs = self._teacher.encoded(batch.host)
            ours = network.encoded(tokens_of(batch.student.by_encoder, batch.student, read))
            error = encoder_error(ours.float(), theirs, batch, self._pooling)
            loss = loss + (NATS_PER_ERROR if network.head else 1) * error
        if network.head:
            loss = loss + self._decoder_loss(batch, read, written)
        assert isinstance(loss, Tensor)
        return loss

    def _decoder_loss(
        self, batch: Batch, read: Mapping[str, Tensor], written: Tensor | None
    ) -> Tensor:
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
