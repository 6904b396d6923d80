"""Adapt a tokenizer to Ukrainian from Python, and open the result in transformers."""

import argparse

from transformers import AutoTokenizer

import tokengraft

SENTENCE = "Сьогодні вранці ми довго гуляли містом."

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--host", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--tokens", type=int, default=8000)
parser.add_argument("--output", default="out/example")
arguments = parser.parse_args()

recipe = {
    "host": arguments.host,
    "prune": {"tail": arguments.tokens},
    "donors": [{"scripts": ["Cyrillic"], "corpus": [{"wordfreq": "uk"}]}],
}
report = tokengraft.adapt(recipe, arguments.output)
print(f"{report.replaced:,} of {report.size:,} ids have a new token.")

for label, source in (("before", arguments.host), ("after", report.output)):
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids = tokenizer.encode(SENTENCE, add_special_tokens=False)
    print(label, len(ids), "|".join(tokenizer.decode([token]) for token in ids))
