"""Derivations in Graphviz's DOT language."""

from tokengraft.results import Explanation


def _label(*lines: str) -> str:
    escaped = (x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in lines)
    return '"' + "\\n".join(escaped) + '"'


def derivation_graph(report: Explanation) -> str:
    lines = [
        "digraph derivations {",
        "  ordering=out;",
        '  node [shape=box, fontname="sans-serif"];',
    ]
    for node in report.derivations:
        merge = "" if node.rank is None else f", merge {node.rank}"
        fill = ", style=filled, fillcolor=lightblue" if node.id in report.ids else ""
        label = _label(f'"{node.text}"', f"id {node.id}{merge}")
        lines.append(f"  t{node.id} [label={label}{fill}];")
        lines += [f"  t{node.id} -> t{part};" for part in node.parts]
    if report.verdict and report.verdict.reason:
        label = _label(f'"{report.verdict.text}" is dead: {report.verdict.reason}')
        lines.append(f"  dead [label={label}, color=red];")
        lines += [f"  dead -> t{token} [style=dashed];" for token in report.ids]
    return "\n".join([*lines, "}"])
