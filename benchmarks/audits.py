"""The dead tokens of the seven test hosts, and what they cost on held-out text.

Usage: python benchmarks/audits.py [--write]
"""

from harness import data, host, publish

import tokengraft
from tokengraft.reports.audit_verdict import audits_table

HOSTS = {
    "gemma3": "Gemma-3",
    "aya_expanse": "Aya Expanse",
    "qwen3": "Qwen3",
    "llama3_1": "Llama 3.1",
    "mistral_v1": "Mistral 7B",
    "deepseek_v3": "DeepSeek-V3",
    "gptoss": "gpt-oss",
}

if __name__ == "__main__":
    texts = [data(f"eval/{code}.txt") for code in ("tha", "hin")]
    table = audits_table(tokengraft.audit([host(name) for name in HOSTS], text=texts))
    rows = [[name, *row[1:]] for name, row in zip(HOSTS.values(), table.rows, strict=True)]
    publish("audits", [column.capitalize() for column in table.columns], rows)
