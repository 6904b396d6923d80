"""Summaries of `embed` and `heal`."""

from tokengraft import results
from tokengraft.reports.rows_card import (
    adapter_sentences,
    carried_sentence,
    revived_sentence,
    trained_parts,
)
from tokengraft.reports.summary_parts import Parts, summary

_FILES_NAMED = 5


@summary.register
def _(report: results.EmbedReport) -> Parts:
    if report.adapter_kinds is not None:
        yield from adapter_sentences(report)
        yield f"Wrote {report.output}."
    elif report.carried_from:
        yield carried_sentence(report)
        yield f"Wrote {report.output}."
    elif report.rows:
        yield f"Set {report.rows:,} rows of {', '.join(report.tensors)} in {report.output}."
    else:
        yield f"Wrote {report.output}, with no new row."
    if report.matrix_rows != report.host_matrix_rows:
        yield f"The embedding has {report.matrix_rows:,} rows, and had {report.host_matrix_rows:,}."
    if report.revived_rows and not report.carried_from:
        yield revived_sentence(report)
    if report.left_out:
        named = ", ".join(report.left_out[:_FILES_NAMED])
        others = len(report.left_out[_FILES_NAMED:])
        yield f"Left out as outdated: {named}{f' and {others} more' if others else ''}."


@summary.register
def _(report: results.HealReport) -> Parts:
    if not report.losses:
        yield f"Wrote {report.output}, with the model as it was."
        return
    where = f"{report.processes} × {report.device}" if report.processes > 1 else report.device
    yield (
        f"Trained {trained_parts(report)} on {report.tokens:,} tokens in {report.minutes:.1f} "
        f"minutes ({where}{', sharded' if report.sharded else ''}), into {report.output}."
    )
    losses = [f"{report.held_out_before:.3f} → {report.held_out_after:.3f} on the corpus"]
    for kind, before in report.own_text_before.items():
        losses.append(f"{before:.3f} → {report.own_text_after[kind]:.3f} on its own text in {kind}")
    yield f"Held-out loss: {'; '.join(losses)}."
