"""Continue training an embedded model in transformers, with the old tokens' rows frozen.

The layers and the new rows learn; every other row of the embedding and the head stays as it is.
"""

import argparse
import json
import shutil
from itertools import cycle, islice
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tokengraft import token_parameters

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, help="a folder that `tokengraft embed` or `heal` wrote")
parser.add_argument("text", type=Path, help="a UTF-8 file, one document a line")
parser.add_argument("output", type=Path)
parser.add_argument("--steps", type=int, default=100)
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(arguments.model)
model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(device)
changed_ids = json.loads((arguments.model / "embedding.json").read_bytes())["changed_ids"]

matrices = set(token_parameters(model).values())  # every input table, the head, and its bias
for matrix in matrices:
    is_new = torch.zeros(len(matrix), *[1] * (matrix.dim() - 1), device=device)
    is_new[changed_ids] = 1
    matrix.register_hook(lambda gradient, is_new=is_new: gradient * is_new)

# Weight decay would move the old rows even with no gradient, so the matrices get none.
layers = [parameter for parameter in model.parameters() if parameter not in matrices]
optimizer = torch.optim.AdamW(
    [
        {"params": layers, "lr": 5e-5, "weight_decay": 0.1},
        {"params": list(matrices), "lr": 1e-3, "weight_decay": 0.0},
    ]
)

with arguments.text.open(encoding="utf-8-sig") as lines:
    documents = [line.strip() for line in islice(lines, 100_000) if line.strip()]
stream = cycle(
    token
    for document in documents
    for token in (*tokenizer.encode(document), tokenizer.eos_token_id)
)
model.train()
for step in range(arguments.steps):
    batch = torch.tensor(list(islice(stream, 4 * 128)), device=device).view(4, 128)
    loss = model(input_ids=batch, labels=batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step + 1}: loss {loss.item():.3f}")

model.save_pretrained(arguments.output)
# The files themselves, since saving the loaded tokenizer may write its class's own pipeline.
for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
    if (arguments.model / name).exists():
        shutil.copy(arguments.model / name, arguments.output)
