"""Letting whole words of some scripts through a byte-level pre-tokenizer.

One alternative goes before each of the host's split patterns. It starts at a letter or mark of
those scripts, so it cannot match text without them, and that text is cut as before.
"""

import re
from collections.abc import Iterable

from tokengraft.vocab import split_patterns
from tokengraft.vocab.pipeline import Pipeline, Stage

_OWN = re.compile(r"\(\?:\(\?:,\? \)\?\[\[.*?\)\*,\?\)\||\(\?: \?\[\[.*?\)\*\)\|")
_PREFIX_SPACE = {
    "type": "Metaspace",
    "replacement": " ",
    "prepend_scheme": "always",
    "split": False,
}


def _alternative(scripts: Iterable[str], phrases: bool) -> str:
    own = "[[" + "".join(rf"\p{{{script}}}" for script in sorted(scripts)) + r"]&&[\p{L}\p{M}]]"
    inner = own + r"|[\p{M}\x{200C}\x{200D}]"
    if phrases:  # on over single spaces, commas, apostrophes and hyphens
        return rf"(?:(?:,? )?{own}(?:{inner}|(?:,? |['\x{{2019}}\x{{02BC}}-])(?={own}))*,?)|"
    return f"(?: ?{own}(?:{inner})*)|"


def unwidened(pattern: str) -> str:
    """A pattern without the alternatives that widening put before it."""
    while found := _OWN.match(pattern):
        pattern = pattern[found.end() :]
    return pattern


def narrowed(pipeline: Pipeline) -> Pipeline:
    """A pipeline that cuts as this one did before any widening."""
    steps = [
        {**stage, "pattern": {"Regex": unwidened(stage["pattern"]["Regex"])}}
        if "Regex" in stage.get("pattern", ())
        else stage
        for stage in pipeline.splitters
    ]
    splitter = {"type": "Sequence", "pretokenizers": steps}
    return pipeline.with_settings(pre_tokenizer=splitter) if is_widened(pipeline) else pipeline


def is_widened(pipeline: Pipeline) -> bool:
    patterns = ((stage.get("pattern") or {}).get("Regex", "") for stage in pipeline.splitters)
    return any(map(_OWN.match, patterns))


def widened(pipeline: Pipeline, scripts: Iterable[str], phrases: bool) -> Pipeline:
    first, steps = _alternative(scripts, phrases), list[Stage]()
    for stage in pipeline.splitters:
        if stage["type"] == "ByteLevel" and stage.get("use_regex", True):
            # At its new place, the stage would put a space before every piece.
            if stage.get("add_prefix_space"):
                steps.append(_PREFIX_SPACE)
            split = {"type": "Split", "pattern": {"Regex": first + split_patterns.GPT2}}
            steps.append({**split, "behavior": "Isolated", "invert": False})
            stage = {**stage, "use_regex": False, "add_prefix_space": False}
        elif stage["type"] == "Split" and "Regex" in stage["pattern"] and _keeps_matches(stage):
            pattern = first + stage["pattern"]["Regex"].removeprefix(first)
            stage = {**stage, "pattern": {"Regex": pattern}}
        steps.append(stage)
    return pipeline.with_settings(pre_tokenizer={"type": "Sequence", "pretokenizers": steps})


def _keeps_matches(stage: Stage) -> bool:
    return bool(
        stage["behavior"] == "Isolated" or (stage["behavior"] == "Removed" and stage["invert"])
    )
