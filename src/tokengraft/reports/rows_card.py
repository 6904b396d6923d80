"""What a model's card says was done to its rows."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from tokengraft.formats.model_card import with_facts
from tokengraft.results import EmbedReport, HealReport

_HEADING = "## The model's rows"
_SECTION = re.compile(rf"^{_HEADING}\n.*?(?=^## |\Z)", re.MULTILINE | re.DOTALL)
_STILL_TO_DO = re.compile(r"The host's model needs new rows for .*? continued training\. ?")
_NO_CARD = "---\ntags: [tokengraft]\n---\n\n# A model with an edited vocabulary\n"


def update_card(
    folder: Path, report: EmbedReport | HealReport, facts: Mapping[str, Any] | None = None
) -> None:
    """`facts` are for its head, where the hub reads them."""
    path = folder / "README.md"
    card = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    card = card_with_rows(card, report)
    path.write_bytes((with_facts(card, facts) if facts else card).encode())


def card_with_rows(card: str, report: EmbedReport | HealReport) -> str:
    """`embed` starts the section anew, and each `heal` adds to it."""
    card, found = _STILL_TO_DO.sub("", card or _NO_CARD), _SECTION.search(card)
    is_healed = isinstance(report, HealReport)
    start = found[0].rstrip() if found and is_healed else _HEADING
    said = _healed(report) if isinstance(report, HealReport) else _embedded(report)
    return f"{_SECTION.sub('', card).rstrip()}\n\n{start}\n\n{' '.join(said)}\n"


def adapter_sentences(report: EmbedReport) -> Iterator[str]:
    yield f"This is a PEFT adapter: {'; '.join(report.adapter_kinds or ['nothing for any token'])}."
    if not report.adapter_changed:
        yield "Nothing in it had to change, since it holds nothing for an id that did."
    elif report.rows:
        yield f"Its tables follow the new ids, with new entries for {report.rows:,} tokens."
    else:
        yield "Its list of trained tokens follows the new ids, without those that were pruned."


def carried_sentence(report: EmbedReport) -> str:
    head = " It has a head of its own now, as that model has." if report.untied else ""
    if report.carried_layers:
        head += f" Its change of the layers is added to {report.carried_layers:,} matrices."
    source = PurePath(report.carried_from or "").name
    return (
        f"The {report.rows:,} new rows carry the healing of {source}, "
        f"whose other rows are like this model's (a mean cosine of {report.likeness:.2f}).{head}"
    )


def _embedded(report: EmbedReport) -> Iterator[str]:
    if report.adapter_kinds is not None:
        yield from adapter_sentences(report)
        return
    if report.carried_from:
        yield carried_sentence(report)
        yield "`embedding.json` lists the rows."
        return
    if report.matrix_rows != report.host_matrix_rows:
        yield f"The embedding has {report.matrix_rows:,} rows, and had {report.host_matrix_rows:,}."
    if report.rows:
        yield (
            f"`tokengraft embed` set {report.rows:,} rows from their tokens' pieces in the host "
            f"({report.method}). `embedding.json` lists them. They need continued training."
        )
    if report.revived_rows:
        yield revived_sentence(report)
    if report.unknown_rows:
        yield f"{report.unknown_rows:,} of them were unknown to the host, and are partly noise."
    yield "It left the layers, and every other token's row, as the host has them."


def revived_sentence(report: EmbedReport) -> str:
    kept = f"{report.kept_rows:,} of those look trained, and are the host's own"
    return (
        f"{report.revived_rows:,} of the rows are of tokens that the host held but never produced; "
        f"{kept if report.kept_rows else 'none of those looked trained'}."
    )


def trained_parts(report: HealReport) -> str:
    parts = [f"the {report.rows:,} new rows"] if report.rows else []
    if report.layers:
        parts.append(f"a low-rank change of {report.layers:,} matrices in the layers")
    return " and ".join(parts)


def _healed(report: HealReport) -> Iterator[str]:
    if not report.losses:
        yield "`tokengraft heal` failed its checks on held-out text, and left the model as it was."
    else:
        yield (
            f"`tokengraft heal` trained {trained_parts(report)} on {report.tokens:,} tokens "
            f"({' and '.join(report.losses)}). The held-out loss went from "
            f"{report.held_out_before:.3f} to {report.held_out_after:.3f}."
        )
    if report.unseen_rows:
        yield f"{report.unseen_rows:,} of the new rows saw no example."
