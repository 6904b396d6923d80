"""Tokens that a host holds in reserve, such as <unused7>."""

import re
from collections.abc import Collection

import numpy as np

from tokengraft.errors import InputError
from tokengraft.unicode.display import visible
from tokengraft.vocab import Vocabulary

_USUAL = re.compile(
    r"^[<\[][|｜]?(unused|reserved(_special_token|_token)?|place▁holder▁no▁|SPECIAL|control|extra|dummy)"
    r"_?\d+[|｜]?[>\]]$|^madeupword\d+$"
)
_BRACKETED = re.compile(r"[<\[].+[>\]]")


def placeholders(host: Vocabulary, pattern: bool | str, protected: Collection[int]) -> list[int]:
    """Those that match and are not protected, by id. `pattern` is the value of `prune.reserved`."""
    matches = (re.compile(pattern) if isinstance(pattern, str) else _USUAL).search
    uses = np.bincount(host.graph.parts[host.graph.parts >= 0], minlength=len(host))
    inert = host.special_ids.union(host.unbuilt())
    found = sorted(
        index
        for spelling, index in host.all_ids.items()
        if (index in inert or _BRACKETED.fullmatch(spelling)) and matches(spelling)
        if not uses[index] and index not in host.byte_ids and index != host.unknown_id
    )
    free = [index for index in found if index not in protected]
    if pattern and not free:
        what = f"matches '{pattern}'" if isinstance(pattern, str) else "looks like <unused7>"
        added = ", ".join(visible(added["content"]) for added in host.added_tokens[-3:])
        cause = (
            f"all {len(found):,} are protected, or named by a template or a config"
            if found
            else f"no token {what}"
        )
        raise InputError(
            f"prune.reserved finds no placeholder to spend: {cause}. Give a regular expression "
            f"that matches them, or remove the key. The last added tokens are: {added or 'none'}."
        )
    return free
