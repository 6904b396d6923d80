"""Bringing the changes.json of a release before 0.3.0 up to date. It lists no revived tokens."""

from tokengraft.files import parse_json
from tokengraft.formats.changes import CHANGES, Changes, list_revived, parse_changes, write_changes
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.formats.tokenizer_json import write_tokenizer
from tokengraft.validate.revival import revived_ids
from tokengraft.vocab import Engine
from tokengraft.vocab.numbering import pinned


def with_revived(
    stored: bytes, host: LoadedTokenizer, adapted: LoadedTokenizer
) -> tuple[bytes, Changes]:
    """The file with those tokens listed, and its content."""
    old, new = host.vocabulary, adapted.vocabulary
    is_broken = any(fault.fatal for fault in host.faults)  # as a host of `repair` may be
    before = Engine(write_tokenizer(pinned(old)), host.name) if is_broken else host.engine
    revived = revived_ids(old, before, new, adapted.engine)
    record = parse_json(stored, CHANGES) | list_revived(old, before, new, revived)
    return write_changes(record) if revived else stored, parse_changes(record, CHANGES)
