"""Tokenizers in which SentencePiece cuts the text and a vocab.json numbers the pieces.

M2M100, Marian and Speech2Text work this way. The ids in their SentencePiece files mean nothing.
"""

from collections.abc import Mapping
from pathlib import Path

from tokengraft.files import read_json
from tokengraft.formats.implied_pipelines import Converted, Spec, added_token, check_ids
from tokengraft.formats.vocab_files import MERGES, VOCAB

_MAX_BYTES = 256 << 20
_NEVER_CHOSEN = -100.0  # below a Unigram model's lowest score
_CONTROLS = ("<s>", "<pad>", "</s>", "<unk>")


def numbering_beside(path: Path) -> Path | None:
    """The vocab.json that numbers a SentencePiece model. With merges, it is another tokenizer."""
    numbering = path.with_name(VOCAB)
    return numbering if numbering.is_file() and not path.with_name(MERGES).exists() else None


def numbered_by(reading: Converted, numbering: Path) -> Converted:
    ids = read_json(numbering, _MAX_BYTES)
    check_ids(ids, numbering)
    pieces = dict(reading.spec["model"]["vocab"])
    if len(pieces.keys() & ids.keys()) < len(pieces) // 2:
        return reading._replace(
            warnings=[*reading.warnings, f"{numbering} lists other tokens, and was not read."]
        )
    roles = {role: token for role, token in reading.config.items() if token in ids}
    spec = with_ids(reading.spec, ids, [token for token in _CONTROLS if token in ids])
    return Converted(spec, roles, reading.warnings)


def with_ids(spec: Spec, ids: Mapping[str, int], special: list[str]) -> Spec:
    """The same pieces with these ids. A piece without an id goes, and so do its merges."""
    model = dict(spec["model"])
    if model["type"] == "Unigram":
        scores = dict(model["vocab"])
        unknown, lowest = model["vocab"][model["unk_id"] or 0][0], min(scores.values())
        by_id = {index: token for token, index in ids.items()}
        tokens = [by_id.get(index, f"<unused{index}>") for index in range(max(by_id) + 1)]
        model["vocab"] = [(token, scores.get(token, lowest + _NEVER_CHOSEN)) for token in tokens]
        model["unk_id"] = ids.get(unknown)
    else:
        model["vocab"] = dict(ids)
        model["merges"] = [m for m in model["merges"] if {*m, "".join(m)} <= ids.keys()]
    added = {
        a["content"]: {**a, "id": ids[a["content"]]}
        for a in spec["added_tokens"]
        if a["content"] in ids
    }
    added = {token: added_token(ids[token], token) for token in special} | added
    listed = sorted(added.values(), key=lambda entry: entry["id"])
    return {**spec, "model": model, "added_tokens": listed, "post_processor": None}
