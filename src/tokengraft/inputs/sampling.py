"""A small sample of a donor's text, to see how the host cuts it before all of it is read."""

from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.reading import sample_lines
from tokengraft.formats.loading import load_tokenizer
from tokengraft.recipe import Donor
from tokengraft.recipe.python_values import given
from tokengraft.surgery.donors import Corpus, Supply
from tokengraft.unicode.scripts import is_fragment
from tokengraft.words.chunking import count_chunks
from tokengraft.words.counts import WordCounts

_SAMPLE_BYTES, _SAMPLE_WORDS = 30_000, 3000


def sample_words(donor: Donor, reader: CorpusReader, supply: Supply | None = None) -> WordCounts:
    if isinstance(supply, Corpus):
        return supply.counts.drawn(_SAMPLE_WORDS)
    if donor.corpus and donor.corpus[0].is_running_text:
        return count_chunks([b"\n".join(sample_lines(donor.corpus[0], _SAMPLE_BYTES))])
    if donor.corpus:
        return reader.mixture(donor.corpus[:1]).counts.drawn(_SAMPLE_WORDS)
    if donor.words:
        entries, _ = reader.word_list(donor.words, donor.encoding, has_counts=donor.has_counts)
        words = [word.encode() for word in entries]
    else:
        other = load_tokenizer(given(donor.tokenizer or ""), donor.pattern).vocabulary
        own = (t for t, s in zip(other.texts, other.scripts, strict=True) if s & {*donor.scripts})
        words = [text for text in own if text and not is_fragment(text)]
    return count_chunks([b" ".join(words[:5000])])
