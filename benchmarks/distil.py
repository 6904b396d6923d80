"""The alternative to `heal`'s next-token loss: distilling the new rows from the host model.

Where both tokenizers end a token at the same byte, the student's last hidden state is drawn to the
host's, and its next token is given the host's probability of the same text. Rows, optimizer and
schedule are `heal`'s own. Prints the number of tokens that it trained on.

Usage: distil.py HOST_MODEL EMBEDDED CORPUS MINUTES OUTPUT
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from tokengraft.formats.changes import read_changes
from tokengraft.formats.checkpoint import open_checkpoint
from tokengraft.formats.loading import load_tokenizer
from tokengraft.model.healing.healer import Healer
from tokengraft.model.healing.run import add_to_rows
from tokengraft.model.healing.text import training_batches, training_lines
from tokengraft.model.loading import leading_id, load_model, pick_device
from tokengraft.recipe import parse_sources


def log_probabilities(logits: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return -functional.cross_entropy(logits[0, :-1].float(), ids[1:], reduction="none")


def main(host: str, embedded: str, corpus: str, minutes: str, output: str) -> None:
    checkpoint, tokenizer = open_checkpoint(embedded), load_tokenizer(embedded)
    changes, device = read_changes(Path(embedded)), pick_device(None)
    teacher = load_model(open_checkpoint(host), device)
    healer = Healer(load_model(checkpoint, device), changes.pieces)
    lines = training_lines(parse_sources(corpus))
    batches = training_batches(lines, tokenizer, leading_id(tokenizer), (2, 128))
    started, tokens = time.monotonic(), 0
    while (spent := (time.monotonic() - started) / 60 / float(minutes)) < 1:
        losses = []
        for row in next(batches).tolist():
            spelled = [changes.pieces.get(token, [token]) for token in row]
            ends = torch.tensor(np.cumsum([len(pieces) for pieces in spelled]) - 1, device=device)
            long = torch.tensor([piece for pieces in spelled for piece in pieces], device=device)
            short = torch.tensor(row, device=device)
            with torch.no_grad():
                taught = teacher(input_ids=long[None], output_hidden_states=True)
                so_far = functional.pad(log_probabilities(taught.logits, long).cumsum(0), (1, 0))
            learnt = healer.forward(input_ids=short[None], output_hidden_states=True)
            target = taught.hidden_states[-1][0, ends].float()
            states = functional.mse_loss(learnt.hidden_states[-1][0].float(), target) / target.var()
            chances = functional.smooth_l1_loss(
                log_probabilities(learnt.logits, short), so_far[ends].diff()
            )
            losses.append(states + chances)
            tokens += len(row) - 1
        healer.step(torch.stack(losses).mean(), spent)
    shutil.copytree(embedded, output)
    add_to_rows(checkpoint, tokenizer, changes, healer.result(), Path(output))
    print(tokens)


if __name__ == "__main__":
    main(*sys.argv[1:])
