"""Traditional spellings for wordfreq's Chinese list, which is in Simplified characters."""

from collections import defaultdict
from functools import cache
from importlib.resources import files


def traditional(word: str, choice: int) -> str:
    """Of a character's traditional forms, `choice` 0 takes the first and -1 the last."""
    forms = _traditional_forms()
    return "".join(forms[c][choice] if c in forms else c for c in word)


@cache
def _traditional_forms() -> dict[str, list[str]]:
    """wordfreq's table from traditional to simplified characters, turned round."""
    import gzip

    import msgpack

    packed = (files("wordfreq") / "data" / "_chinese_mapping.msgpack.gz").read_bytes()
    table = msgpack.unpackb(gzip.decompress(packed), strict_map_key=False)
    forms = defaultdict[str, list[str]](list)
    for point, simplified in sorted(table.items()):
        if _is_common(chr(point)):
            forms[simplified].append(chr(point))
    for simplified, found in forms.items():
        if _is_common(simplified):  # as 后 is, beside 後
            found.append(simplified)
    return dict(forms)


def _is_common(character: str) -> bool:
    """Whether Big5, the encoding of Taiwan, counts it among its 5,401 frequent characters."""
    return b"\xa4\x40" <= character.encode("big5", "ignore") <= b"\xc6\x7e"
