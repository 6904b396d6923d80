"""Reading the word lists and the user's texts behind the estimate of what pruning costs."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from itertools import chain
from typing import Any
from zipfile import BadZipFile

import numpy as np

from tokengraft.arrays import in_parallel
from tokengraft.corpus.kept_text import pages
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.notes import Notes
from tokengraft.corpus.reading import text_blocks
from tokengraft.errors import InputError
from tokengraft.files import staged_file
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.prune import Usage, UsageMeter
from tokengraft.recipe.schema import Care
from tokengraft.surgery.host import Host
from tokengraft.unicode.languages import LANGUAGES
from tokengraft.words.counts import WordCounts
from tokengraft.words.forms import wordfreq_counts

_METHOD = 3  # changes with anything that changes the cached figures
_SMALL_HOST = 10_000
_short_list = cache(wordfreq_counts)
_CARE_BYTES = 16_000_000


def language_usage(loaded: LoadedTokenizer, reader: CorpusReader) -> list[Usage]:
    """Each listed language's use of the host's tokens. It depends on the host alone."""
    key = hashlib.sha256(f"{_METHOD} {version('wordfreq')} ".encode() + loaded.source).hexdigest()
    path, host = reader.resources.cache / "estimates" / f"{key[:32]}.npz", loaded.vocabulary
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as stored:
        return [
            Usage(n, stored[f"{c}-tokens"], stored[f"{c}-shares"]) for c, n in LANGUAGES.items()
        ]

    with reader.progress.stage("estimate", len(LANGUAGES)) as advance:
        meter = UsageMeter(host)

        def measure(code: str) -> Usage:
            advance(1)
            return meter(LANGUAGES[code], _frequent_words(code, len(host)))

        usage = in_parallel(measure, LANGUAGES, reader.resources.threads)
    arrays: dict[str, Any] = {}
    for code, each in zip(LANGUAGES, usage, strict=True):
        arrays |= {f"{code}-tokens": each.tokens, f"{code}-shares": each.shares}
    with suppress(InputError, OSError), staged_file(path) as staged:  # a cache is a convenience
        np.savez(staged, **arrays)
    return usage


def _frequent_words(code: str, ids: int) -> WordCounts:
    """A small vocabulary has no token for a rare word. Deeper lists change little on large ones."""
    if ids <= _SMALL_HOST:
        return _short_list(code, False, 1e-4)[0]
    return wordfreq_counts(code, False, 1e-6)[0]


def care_usage(
    cares: Sequence[Care], host: Host, reader: CorpusReader
) -> tuple[list[Usage], Notes]:
    found, notes = [], Notes()
    for number, care in enumerate(cares):
        name = f"care[{number}] ({' '.join(care.label[-60:].split())})"
        if care.is_running_text:  # with the engine, since code has many tokens between its words
            limit = min(care.limit or _CARE_BYTES, _CARE_BYTES)
            uses = np.zeros(len(host.vocabulary))
            for block in text_blocks(care.model_copy(update={"limit": limit})):
                ids = chain.from_iterable(host.engine.iterate(pages(block)))
                uses += np.bincount(np.fromiter(ids, np.int64), minlength=len(uses))
            if not uses.any():
                raise InputError(f"{care.label} holds no text. Name a source with some.")
            usage, said = Usage.of(name, uses), reader.hashes(care.files)
        else:
            read = reader.mixture([care])
            usage, said = UsageMeter(host.vocabulary)(name, read.counts), read.notes
        found.append(
            Usage(
                name,
                usage.tokens,
                usage.shares,
                bool(care.wordfreq),
                care.weight,
                care.max_change_percent,
            )
        )
        notes += said
    return found, notes
