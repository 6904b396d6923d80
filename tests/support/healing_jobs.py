"""Runs `heal` under torchrun, for the tests: several jobs in one launch, or the command itself.

healing_jobs.py JOBS_AS_JSON
healing_jobs.py signal NAME STEP COMMAND...    # the second process gets the signal in that step

With the name `memory`, it runs out of that instead.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch

import tokengraft
from tokengraft.cli import main
from tokengraft.model.healing import training


def run_jobs(jobs):
    from torch.distributed.tensor import DTensor

    from tokengraft.model.healing.student import Student

    loss, facts = Student._loss, {}

    def observed(student, batch):
        weights = [p for n, p in student._network.model.named_parameters() if "lora_" not in n]
        local = [p.to_local() if isinstance(p, DTensor) else p for p in weights]
        facts["share"] = sum(p.numel() for p in local) / sum(p.numel() for p in weights)
        facts["tokens"] += int((batch.student.by_decoder or batch.student.by_encoder).mask.sum())
        return loss(student, batch)

    Student._loss = observed
    for job in jobs:
        facts["tokens"] = 0
        facts["report"] = json.loads(tokengraft.heal(**job).to_json())
        Path(f"{job['output']}.{os.environ['RANK']}.json").write_text(json.dumps(facts))


def run_with_signal(name, step, *command):
    train_on = training.TrainingLoop._train_on

    def signalled(loop, *arguments):
        if os.environ["RANK"] == "1" and loop._history.steps == int(step):
            if name == "memory":
                raise torch.OutOfMemoryError
            os.kill(os.getpid(), getattr(signal, name))
        return train_on(loop, *arguments)

    training.TrainingLoop._train_on = signalled
    if name != "SIGTERM":
        training._SECONDS_BETWEEN_SAVES = training._WORK_TO_SAVING = 0
    os._exit(main(command))


if __name__ == "__main__":
    if sys.argv[1] == "signal":
        run_with_signal(*sys.argv[2:])
    run_jobs(json.loads(sys.argv[1]))
