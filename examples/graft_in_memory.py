"""Graft tokens learned from a Dataset into a transformers tokenizer, all in memory."""

import argparse

from datasets import Dataset
from transformers import AutoTokenizer

import tokengraft

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", help="a UTF-8 file, one document a line")
parser.add_argument("--script", default="Cyrillic")
parser.add_argument("--host", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--tokens", type=int, default=4000)
parser.add_argument("--output", help="also save the folder that `tokengraft adapt` writes")
arguments = parser.parse_args()

host = AutoTokenizer.from_pretrained(arguments.host)
with open(arguments.text, encoding="utf-8-sig") as lines:
    dataset = Dataset.from_dict({"text": [line.strip() for line in lines if line.strip()]})
splits = dataset.train_test_split(test_size=0.05, seed=0)

result = tokengraft.graft(
    host,
    prune={"least_harm": True},
    donors=[
        {"scripts": [arguments.script], "tokens": arguments.tokens, "corpus": [splits["train"]]}
    ],
    evaluate=[splits["test"]],
)
report = result.report
print(f"{report.replaced:,} of {report.size:,} ids have a new token.")
print(f"Held-out text: {report.texts[0].change_percent:+.1f}% tokens.")

line = splits["test"][0]["text"][:80]
for label, tokenizer in (("before", host), ("after", result.to_transformers())):
    ids = tokenizer.encode(line, add_special_tokens=False)
    print(label, len(ids), "|".join(tokenizer.decode([token]) for token in ids))

if arguments.output:
    print("Wrote", result.save(arguments.output).output)
