"""Going through the stages within the budget, resumably. A stage stands only if it did good."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from tokengraft.model.healing.deltas import groups_of
from tokengraft.model.healing.encoder_initialisation import MeaningRegression
from tokengraft.model.healing.healer import Healer
from tokengraft.model.healing.stages import STAGES, TrainingStage
from tokengraft.model.healing.state import Budget, Run, StateFile
from tokengraft.progress import Advance

_SECONDS_BETWEEN_SAVES = 45
_WARM_UP_STEPS = 6
_SHARE_FOR_SENSES = 0.3  # of the minutes, at most
_MOST_VALUES_WITH_MOMENTS = 1 << 24  # beyond that, a resumed run gathers the moments anew


class Training:
    def __init__(self, healer: Healer, budget: Budget, steps: StateFile, rows: StateFile) -> None:
        self._healer, self._budget, self._steps_file, self._rows_file = healer, budget, steps, rows
        self.run, self.stages = Run(), healer.job.stages
        self.seen = np.zeros(len(healer.job.tokenizer.vocabulary) + 1, dtype=bool)
        self._is_underway = False

    def begin(self, first_release: StateFile) -> None:
        """Look at the model, and take up an earlier run of the same job."""
        healer, done, underway = self._healer, self._rows_file.run(), self._steps_file.run()
        self._is_underway = bool(underway and underway.stage == (done.stage if done else 0))
        self.run = (underway if self._is_underway else done) or Run()
        loss = healer.survey(self.run.sample_batches)
        self.run.sample_batches, self.run.held_out = (
            healer.sample_batches,
            self.run.held_out or [loss],
        )
        if done:
            self._put_saved_rows()
        elif not underway and (old := first_release.run()):
            self._take_over(first_release, old)

    def _put_saved_rows(self) -> None:
        tensors = self._rows_file.tensors()
        self.seen |= tensors["seen"].numpy()
        self._healer.rows.put(tensors)

    def _take_over(self, file: StateFile, old: Run) -> None:
        """Version 1 holds a change of each new row by next-token loss, as own and shared parts."""
        healer, tensors, rows = self._healer, file.tensors(), self._healer.rows
        groups, values = groups_of(list(healer.job.changes.pieces.values())), rows.taken()
        for number, name in enumerate(values):
            shared = torch.nn.functional.embedding_bag(
                groups, tensors[f"{number}.shared"], mode="sum"
            )
            values[name] = values[name].float() + tensors[f"{number}.own"] + shared
        self.seen[healer.text.running(0, old.tokens)] = True
        self.run = replace(old, sample_batches=healer.sample_batches, held_out=self.run.held_out)
        self._settle("next-token", lambda: rows.put(values), len(self.stages) - 1)

    def _settle(self, loss: str, fold: Callable[[], None], next_stage: int) -> None:
        healer, run, before = self._healer, self.run, self._healer.rows.taken()
        fold()
        held_out = healer.held_out_loss()
        if held_out < run.held_out[-1] or healer.job.options.loss != "auto":
            run.kept, run.held_out = [*dict.fromkeys([*run.kept, loss])], [*run.held_out, held_out]
        else:
            healer.rows.put(before)
        del before
        run.stage, run.stage_steps = next_stage, 0
        self._rows_file.save(healer.rows.taken() | {"seen": torch.from_numpy(self.seen)}, run)

    def go(self, advance: Advance) -> None:
        advance(min(self._budget.spent(self.run), 1))
        edges = [0.0, *self.stages.values()]
        while (number := self.run.stage) < len(self.stages):
            loss = list(self.stages)[number]
            if not self._healer.network.head:
                self._read_senses(advance)
            stage = STAGES[loss](self._healer, not self.run.kept)
            if self._is_underway:
                self._restore(stage)
            self._train(stage, edges[number], edges[number + 1], advance)
            self._settle(
                loss, partial(self._healer.rows.fold, stage.inputs, stage.outputs), number + 1
            )
            self._is_underway = False
            del stage

    def _read_senses(self, advance: Advance) -> None:
        """The time comes out of the budget, once."""
        run, budget, started = self.run, self._budget, time.monotonic()
        seconds = 60 * (budget.minutes * _SHARE_FOR_SENSES if budget.minutes else 1)
        self._healer.senses = senses = MeaningRegression(self._healer, run.sense_rounds, seconds)
        if not run.sense_rounds:
            spent, run.sense_rounds = budget.spent(run), senses.rounds
            run.seconds += min(time.monotonic() - started, 2 * seconds)
            advance(budget.spent(run) - spent)

    def _train(self, stage: TrainingStage, start: float, end: float, advance: Advance) -> None:
        run, budget, saved_at = self.run, self._budget, time.monotonic()
        try:
            while (spent := budget.spent(run)) < end or not (run.stage_steps or spent >= 1):
                started = time.monotonic()
                loss, ids = stage.loss(run.steps, run.tokens)
                if loss.requires_grad:  # a batch may hold no trained token
                    loss.backward()
                warmth = min((run.stage_steps + 1) / _WARM_UP_STEPS, 1)
                for change in stage.changes.values():
                    change.step(warmth * max((end - spent) / (end - start), 0.02))
                self.seen[ids] = True
                run.note(loss.item(), len(ids), time.monotonic() - started)
                advance(budget.spent(run) - spent)
                if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    self._save(stage)
                    saved_at = time.monotonic()
        except KeyboardInterrupt:
            self._save(stage)
            raise

    def _save(self, stage: TrainingStage) -> None:
        values = sum(p.numel() for change in stage.changes.values() for p in change.parameters())
        is_small = values < _MOST_VALUES_WITH_MOMENTS
        tensors = {"seen": torch.from_numpy(self.seen)}
        for side, change in stage.changes.items():
            tensors |= {f"{side}:{name}": value for name, value in change.state(is_small).items()}
        self._steps_file.save(tensors, self.run)

    def _restore(self, stage: TrainingStage) -> None:
        tensors = self._steps_file.tensors()
        self.seen |= tensors["seen"].numpy()
        for side, change in stage.changes.items():
            change.restore({name.removeprefix(f"{side}:"): v for name, v in tensors.items()})
