"""Finding, opening, decoding and staging files, whatever they hold."""

from tokengraft.files.decoding import (
    ENCODING_KEY,
    HEAD_BYTES,
    decode_text,
    encoding_of,
    not_unicode,
)
from tokengraft.files.hashes import content_hash
from tokengraft.files.hub import hub_advice, locate
from tokengraft.files.output import OutputFile, OutputFolder
from tokengraft.files.paths import expand, expand_all
from tokengraft.files.small import (
    check_version,
    dump_json,
    json_as_utf8,
    parse_json,
    read_json,
    read_limited,
    refuse_placeholder,
)
from tokengraft.files.staging import (
    staged_file,
    write_files,
)
