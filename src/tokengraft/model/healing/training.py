"""The training loop: within the budget, on any number of processes, and resumable."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor

from tokengraft.errors import InputError
from tokengraft.model.healing.batches import Batch
from tokengraft.model.healing.job import Budget
from tokengraft.model.healing.own_text import OwnText, Writer
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.processes import Processes
from tokengraft.model.healing.state import History, StateStore
from tokengraft.model.healing.steps import STEPS_IN_ROUND, Step, Steps
from tokengraft.model.healing.student import Student
from tokengraft.progress import Advance

_SECONDS_BETWEEN_SAVES = 45
_WORK_TO_SAVING = 20  # a large state is saved less often
_STEPS_BETWEEN_LOGS = 8  # reading a loss waits for the device
_MOST_OVERFLOWS = 8  # in a row
_WARM_UP_STEPS = 6
_LEAST_PACE = 0.02  # of the peak learning rate, which falls in a straight line
_TUNED_BATCH = 384
_TUNED_STEPS = 50
_BATCH_EXPONENT = 0.25
_BETAS = (0.9, 0.99)
_MOMENT = "moment/"


@dataclass
class Progressed:
    """All that a run needs, beside its tensors, to go on where it stopped."""

    history: History = field(default_factory=History)
    held_out_texts: list[OwnText] = field(default_factory=list)
    round_texts: list[OwnText] = field(default_factory=list)


def rate_factor(plan: HealPlan) -> float:
    """A larger batch has less noise and bears a higher rate. A longer run needs a lower one."""
    sizes = plan.sizes
    longer = max(sizes.steps / _TUNED_STEPS, 1)
    scale = (sizes.batch_tokens / _TUNED_BATCH / longer) ** _BATCH_EXPONENT
    return float(plan.options.learning_rate * scale)


class TrainingLoop:
    def __init__(
        self,
        student: Student,
        plan: HealPlan,
        budget: Budget,
        steps: Steps,
        writer: Writer | None,
        progressed: Progressed,
        accelerator: Accelerator,
        processes: Processes,
        store: StateStore,
    ) -> None:
        self._student = student
        self._plan = plan
        self._budget = budget
        self._steps = steps
        self._writer = writer
        self._progressed = progressed
        self._history = progressed.history
        self._accelerator = accelerator
        self._processes = processes
        self._store = store
        self._adam = torch.optim.Adam(list(student.groups()), betas=_BETAS, fused=True)
        self._wrapped, self._optimizer = accelerator.prepare(student, self._adam)
        self.seen = np.zeros(len(plan.tokenizer.vocabulary), dtype=bool)
        self._unlogged: list[tuple[Tensor, int]] = []  # this process's loss, and all tokens
        self._overflows = student.rows.movable.new_zeros((), dtype=torch.long)  # in a row
        self._clock = time.monotonic()  # up to which the time is counted
        self._next_save = self._clock + _SECONDS_BETWEEN_SAVES

    def run(self, advance: Advance) -> None:
        """After SIGTERM or Ctrl-C in any process, all finish the step, save and stop."""
        history = self._history
        advance(min(self._spent(), 1))
        with _deferred_signals() as signals:
            while self._has_budget():
                self._clock = time.monotonic()
                self._start_round()
                texts = self._progressed.round_texts
                with closing(self._steps.ahead(history.steps, texts)) as steps:
                    for step in steps:
                        before = self._spent()
                        loss = self._train_on(step)
                        is_stopping, is_saving = self._agree(step, loss, bool(signals))
                        try:
                            advance(self._spent() - before)
                        except KeyboardInterrupt:
                            is_stopping = True
                        if is_stopping or is_saving:
                            self.save()
                        if is_stopping:
                            raise _interrupted()
                        if not self._has_budget():
                            break
            self.save()

    def _spent(self) -> float:
        return self._budget.spent(self._history.tokens, self._history.seconds)

    def _has_budget(self) -> bool:
        return self._spent() < 1 or not self._history.steps

    def _start_round(self) -> None:
        history = self._history
        number = history.steps // STEPS_IN_ROUND + 1
        if not self._writer or history.rounds == number:
            return
        sizes = self._plan.sizes
        left = history.steps * (1 / self._spent() - 1) if history.steps else sizes.steps
        tokens = sizes.batch_tokens * min(STEPS_IN_ROUND, math.ceil(left))
        examples = self._progressed.held_out_texts
        self._progressed.round_texts = self._writer.for_round(number, tokens, examples)
        history.rounds = number

    def _train_on(self, step: Step) -> Tensor:
        """Nothing in here waits for the device."""
        accelerator = self._accelerator
        with accelerator.no_sync(self._wrapped):
            losses = [self._pass(batch, counts) for batch, counts in step.passes]
        accelerator.backward(self._wrapped(None))

        gradients = [each.grad for each in self._student.parameters() if each.grad is not None]
        has_overflow = ~torch.nn.utils.get_total_norm(gradients).isfinite()
        self._overflows = (self._overflows + 1) * has_overflow.to(self._overflows.device)
        for gradient in gradients:  # one overflow must not spoil Adam's moments for good
            gradient.nan_to_num_(0.0, 0.0, 0.0)
        if self._student.factors:
            accelerator.clip_grad_norm_(list(self._student.factors), 1.0)
        warmth = min((self._history.steps + 1) / _WARM_UP_STEPS, 1)
        pace = rate_factor(self._plan) * warmth * max(1 - self._spent(), _LEAST_PACE)
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak"] * pace
        self._optimizer.step()
        self._optimizer.zero_grad()
        return torch.stack(losses).sum()

    def _pass(self, batch: Batch, counts: bool) -> Tensor:
        """Add to the gradients. Returns the loss."""
        on_device = send_to_device(batch, self._student.rows.movable.device, non_blocking=True)
        loss: Tensor = counts * self._wrapped(on_device)
        # The processes' gradients are averaged, and a step's loss is the sum of their parts.
        self._accelerator.backward(loss * self._processes.count / self._plan.sizes.batch_tokens)
        return loss.detach()

    def _agree(self, step: Step, loss: Tensor, was_signalled: bool) -> tuple[bool, bool]:
        """Count the step alike in every process. Returns whether to stop, and whether to save."""
        now = time.monotonic()
        own = (step.ids, now - self._clock, was_signalled, now > self._next_save)
        ids, seconds, signalled, is_due = zip(*self._processes.gathered(own), strict=True)
        self._clock = now
        tokens = np.concatenate(ids)
        self.seen[tokens] = True
        history = self._history
        history.steps += 1
        history.tokens += len(tokens)
        history.seconds += seconds[0]
        history.passages = step.passages
        history.repeats = max(history.repeats, step.repeats)
        self._unlogged.append((loss, len(tokens)))
        if history.steps % _STEPS_BETWEEN_LOGS == 0:
            self._log()
        return any(signalled), is_due[0]

    def _log(self) -> None:
        if not self._unlogged:
            return
        if self._overflows >= min(_MOST_OVERFLOWS, self._history.steps):
            raise InputError(
                f"The gradients were not numbers in each of the last {int(self._overflows)} steps, "
                "so the model learns nothing, and nothing was written. Try a lower "
                "--learning-rate. If that does not help, please report the model."
            )
        losses, tokens = zip(*self._unlogged, strict=True)
        self._unlogged = []
        sums = np.sum(self._processes.gathered(torch.stack(losses).tolist()), axis=0)
        means = sums / np.maximum(tokens, 1)
        history = self._history
        history.note_losses(means.tolist())
        values = {
            "loss": float(means.mean()),
            "tokens": history.tokens,
            "tokens_per_second": history.tokens / max(history.seconds, 1e-9),
        }
        self._accelerator.log(values, step=history.steps)

    def save(self) -> None:
        started = time.monotonic()
        self._log()
        if self._processes.is_main:
            tensors = {"seen": torch.from_numpy(self.seen), **self._student.state_dict()}
            for name, parameter in self._student.named_parameters():
                moments = self._adam.state.get(parameter, {})
                tensors |= {f"{_MOMENT}{name}/{key}": value for key, value in moments.items()}
            record = {"sizes": asdict(self._plan.sizes), **asdict(self._progressed)}
            self._store.save({name: t.contiguous() for name, t in tensors.items()}, record)
        self._processes.gathered(None)  # a launcher ends all processes as soon as one has ended
        now = time.monotonic()
        self._next_save = now + max(_SECONDS_BETWEEN_SAVES, _WORK_TO_SAVING * (now - started))

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """`tensors` are needed in the first process only, whose disk holds the state."""
        names: Sequence[str] = self._processes.from_main(list(tensors))
        own = self._student.state_dict()
        parameters = dict(self._student.named_parameters())
        for name in names:
            value: Any = self._processes.from_main(tensors.get(name))
            if name == "seen":
                self.seen |= value.numpy()
            elif name.startswith(_MOMENT):
                owner, _, key = name.removeprefix(_MOMENT).rpartition("/")
                parameter = parameters[owner]
                self._adam.state[parameter][key] = value.to(parameter.device, copy=True)
            else:
                own[name].copy_(value)


def _interrupted() -> KeyboardInterrupt:
    interrupt = KeyboardInterrupt()
    interrupt.add_note("The training is saved, and the same command resumes it.")
    return interrupt


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """The list gains SIGTERM and Ctrl-C as they come. A third Ctrl-C interrupts at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, _: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 2:  # a launcher passes the terminal's first one on
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
