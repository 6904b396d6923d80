"""Reading what a recipe names, as the values that surgery takes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain

from tokengraft.commands.shared.estimate import care_usage, language_usage
from tokengraft.commands.shared.kept_text import read_kept
from tokengraft.commands.shared.tasting import taste
from tokengraft.corpus.mixture import CorpusReader, mixture_shares
from tokengraft.corpus.notes import Notes
from tokengraft.corpus.reading import sample_lines
from tokengraft.donor.phrases import LineSample
from tokengraft.files import expand_all
from tokengraft.formats.changes import grafted_ids
from tokengraft.formats.chat_template import fixed_texts
from tokengraft.formats.config_ids import meaningful_ids
from tokengraft.formats.loading import LoadedTokenizer, load_tokenizer
from tokengraft.model.untrained import untrained_tokens
from tokengraft.progress import Progress
from tokengraft.recipe import Donor, Recipe
from tokengraft.recipe.objects import given
from tokengraft.surgery.donors import Corpus, Supply
from tokengraft.surgery.host import Host, check_host
from tokengraft.surgery.survey import Hints, Survey, pruning_rules, survey
from tokengraft.surgery.widening import Widened, check_guards, widen
from tokengraft.vocab import Pipeline
from tokengraft.words.forms import kept_words
from tokengraft.words.hygiene import spelling_warnings

_MEMORY_PER_SAMPLE_BYTE = 24
_SMALL_CORPUS_BYTES = 200_000_000


def open_host(recipe: Recipe, progress: Progress) -> LoadedTokenizer:
    with progress.stage("read host"):
        loaded = load_tokenizer(given(recipe.host), recipe.pattern)
    check_host(loaded.name, loaded.vocabulary, recipe)
    return loaded


def read_widening(recipe: Recipe, loaded: LoadedTokenizer, reader: CorpusReader) -> Widened:
    return widen(loaded.vocabulary.pipeline, recipe, partial(taste, reader=reader))


def host_of(loaded: LoadedTokenizer, wide: Widened) -> Host:
    vocabulary, sides = loaded.vocabulary.behind(wide.pipeline), loaded.side_files
    with ThreadPoolExecutor(1) as pool:  # templates are rendered in another process
        texts = pool.submit(fixed_texts, sides.chat_templates, sides.named_tokens)
        named = meaningful_ids(sides, vocabulary)
        return Host(loaded.name, vocabulary, loaded.engine, named, texts.result(), wide.scripts)


def read_survey(
    recipe: Recipe,
    loaded: LoadedTokenizer,
    wide: Widened,
    reader: CorpusReader,
    estimate: bool = False,
) -> tuple[Survey, Notes]:
    """With `estimate`, the languages' usage is read even if it does not steer the pruning."""
    rules = pruning_rules(recipe, loaded.vocabulary)
    untrained = untrained_tokens(recipe.model or "", loaded) if rules.untrained else []
    usage = language_usage(loaded, reader) if estimate or rules.least_harm else []
    with reader.progress.stage("read host"):
        host = host_of(loaded, wide)
    cared, notes = care_usage(rules.care, host, reader)
    lists = [*(donor.guard for donor in recipe.donors), rules.protect_text]
    read = [[read_kept(source, reader, host.engine) for source in sources] for sources in lists]
    *guards, protected = ([counts for counts, _, _ in sources] for sources in read)
    protected += map(kept_words, rules.keep_languages)
    used = {token for _, tokens, _ in chain(*read) for token in tokens}
    grafted = grafted_ids(loaded.changes, loaded.vocabulary, loaded.name)
    hints = Hints(guards, protected, used, untrained, grafted, [*usage, *cared])
    notes = sum((said for *_, said in chain(*read)), Notes(loaded.hashes) + notes)
    surveyed = survey(host, recipe, hints, reader.progress)
    if wide.scripts:
        guarded = (word for guard in surveyed.guards for word in guard.sample)
        check_guards(loaded.vocabulary.pipeline, wide.pipeline, guarded)
    return surveyed, notes + Notes(warnings=wide.warnings)


@contextmanager
def reading_ahead(
    donors: Sequence[Donor], reader: CorpusReader, pipeline: Future[Pipeline]
) -> Iterator[list[Callable[[], tuple[Supply, Notes]]]]:
    """A function for each donor's supply. Small corpora are read on another core meanwhile.

    A large one waits to be asked for, so that a mistake in the recipe is reported at once.
    """

    def is_small(donor: Donor) -> bool:
        files = expand_all([pattern for source in donor.corpus for pattern in source.files])
        local = not (reader.resources.scheduler or any(s.dataset or s.texts for s in donor.corpus))
        return local and 0 < sum(path.stat().st_size for path in files) < _SMALL_CORPUS_BYTES

    pool = ThreadPoolExecutor(1)
    try:
        reads = [partial(read_supply, donor, reader, pipeline.result) for donor in donors]
        yield [
            pool.submit(read).result if is_small(donor) else read
            for donor, read in zip(donors, reads, strict=True)
        ]
    finally:
        pipeline.cancel()
        pool.shutdown(cancel_futures=True)


def read_supply(
    donor: Donor, reader: CorpusReader, pipeline: Callable[[], Pipeline]
) -> tuple[Supply, Notes]:
    if donor.words:
        return reader.word_list(donor.words, donor.encoding)
    if donor.tokenizer:
        with reader.progress.stage("read donor"):
            other = load_tokenizer(given(donor.tokenizer), donor.pattern)
        return other.vocabulary, Notes(other.hashes, warnings=[*other.warnings])
    read = reader.mixture(donor.corpus)
    written = any(not source.wordfreq for source in donor.corpus)
    warnings = [f"{donor.label}: {w}" for w in spelling_warnings(read.counts)] if written else []
    samples = _samples(donor, read.words, reader) if donor.phrases else []
    with reader.progress.stage("pre-tokenize"):
        corpus = Corpus.cut(read.counts, pipeline(), samples)
    return corpus, read.notes + Notes(warnings=warnings)


def _samples(donor: Donor, sizes: Sequence[int], reader: CorpusReader) -> list[LineSample]:
    shares = zip(donor.corpus, mixture_shares(donor.corpus, sizes), strict=True)
    texts = [(source, share) for source, share in shares if source.is_running_text]
    room = reader.resources.memory // _MEMORY_PER_SAMPLE_BYTE // len(texts)
    with reader.progress.stage("sample"):
        drawn = [(sample_lines(source, room), share) for source, share in texts]
    return [
        (lines, int(share * 2**44 / sum(map(len, lines))) + 1) for lines, share in drawn if lines
    ]
