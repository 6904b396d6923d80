"""A small sample of a donor's text, to see how the host cuts it before all of it is read."""

from collections.abc import Sequence

from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.reading import sample_lines
from tokengraft.formats.loading import load_tokenizer
from tokengraft.measure.compression import main_script_of
from tokengraft.measure.gain_cap import gain_cap_warning
from tokengraft.recipe import Donor
from tokengraft.recipe.objects import given
from tokengraft.recipe.schema import HeldOut
from tokengraft.surgery.donors import Corpus, Supply
from tokengraft.surgery.host import Host
from tokengraft.surgery.widening import cuts_inside_words
from tokengraft.unicode.scripts import is_fragment
from tokengraft.words.chunking import count_chunks
from tokengraft.words.counts import WordCounts

_SAMPLE_BYTES, _SAMPLE_WORDS = 30_000, 3000
_MANY_CUTS = 0.25  # inside a word, on average


def taste(donor: Donor, reader: CorpusReader, supply: Supply | None = None) -> WordCounts:
    if isinstance(supply, Corpus):
        return supply.counts.drawn(_SAMPLE_WORDS)
    if donor.corpus and donor.corpus[0].is_running_text:
        return count_chunks([b"\n".join(sample_lines(donor.corpus[0], _SAMPLE_BYTES))])
    if donor.corpus:
        return reader.mixture(donor.corpus[:1]).counts.drawn(_SAMPLE_WORDS)
    if donor.words:
        words = [word.encode() for word in reader.word_list(donor.words, donor.encoding)[0]]
    else:
        other = load_tokenizer(given(donor.tokenizer or ""), donor.pattern).vocabulary
        own = (t for t, s in zip(other.texts, other.scripts, strict=True) if s & {*donor.scripts})
        words = [text for text in own if text and not is_fragment(text)]
    return count_chunks([b" ".join(words[:5000])])


def capped_gain(
    donor: Donor, counts: WordCounts, host: Host, held_out: Sequence[HeldOut]
) -> list[str]:
    """A warning for each held-out text in the donor's scripts, or else for some of its words."""
    pipeline = host.vocabulary.pipeline
    if not donor.corpus or cuts_inside_words(pipeline, donor, counts) < _MANY_CUTS:
        return []
    texts = {t.name: t.lines for t in held_out if main_script_of(t.lines) in donor.scripts}
    uses = zip(counts.chunks.to_pylist(), counts.weights.tolist(), strict=True)
    drawn = [chunk for chunk, weight in uses for _ in range(weight)]
    sample = {"A sample of its corpus": [" ".join(map(str.strip, drawn))]}
    return [
        gain_cap_warning(donor, x, name, pipeline, host.engine)
        for name, x in (texts or sample).items()
    ]
