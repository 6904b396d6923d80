"""From a recipe's donors to claims on slots, and from their grafts to a report."""

from collections import Counter

from tokengraft.alphabet import readable
from tokengraft.corpus.hygiene import spelling_warnings
from tokengraft.corpus.mixture import CorpusReader, mixture_shares
from tokengraft.corpus.reading import sample_lines
from tokengraft.donor import Claim, LearnedDonor, ReadyMadeDonor
from tokengraft.donor.learner import distinct_batches
from tokengraft.donor.phrases import Sample
from tokengraft.errors import InputError
from tokengraft.formats.loading import load_tokenizer
from tokengraft.pipeline.preparation import Preparation
from tokengraft.pretokenize import PreTokenizer
from tokengraft.rechain import Graft, Outcome
from tokengraft.recipe import Donor, Recipe
from tokengraft.results import DonorReport
from tokengraft.scripts import script_of
from tokengraft.token_rule import TokenRule

_MEMORY_PER_SAMPLE_BYTE = 24
_EXAMPLES = 8
_ENTERED = (Outcome.GRAFTED, Outcome.BRIDGED)


def make_claims(recipe: Recipe, prepared: Preparation, reader: CorpusReader) -> list[Claim]:
    vocabulary, dormant = prepared.host.vocabulary, prepared.graph.unbuilt()
    added = [token["content"] for token in vocabulary.added_tokens]
    claims = []
    for number, (donor, guard) in enumerate(zip(recipe.donors, prepared.guards, strict=True)):
        rule = TokenRule(donor.scripts, added)
        make = _learned if donor.corpus else _ready_made
        supply = make(f"donors[{number}]", donor, rule, prepared, reader)
        guarded = [*guard.pre_tokens, *prepared.template.pre_tokens]
        own = [token for token in dormant if rule.is_word(vocabulary.texts[token] or b"")]
        claims.append(Claim(supply, donor.tokens, donor.weight, guarded, own))
    return claims


def _learned(
    key: str, donor: Donor, rule: TokenRule, prepared: Preparation, reader: CorpusReader
) -> LearnedDonor:
    counts = reader.mixture(donor.corpus)
    samples = _samples(donor, reader) if donor.phrases else []
    with reader.progress.stage("pre-tokenize", len(counts)):
        pre_tokens = distinct_batches(list(PreTokenizer(prepared.front_end).split(counts)))
        if any(source.kind != "wordfreq" for source in donor.corpus):
            reader.inputs.warnings += [f"{donor.label}: {w}" for w in spelling_warnings(counts)]
        learned = LearnedDonor(
            rule, prepared.front_end, counts, pre_tokens, donor.method, donor.phrases, samples
        )
        letters: Counter[str] = Counter()
        for character, weight in learned.characters.items():
            if script := script_of(character):
                letters[script] += weight  # type: ignore[assignment]
    own = sum(letters[script] for script in donor.scripts)
    mostly = f" It is mostly {letters.most_common(1)[0][0]}." if letters else ""
    if not own:
        raise InputError(
            f"{key}.corpus has no {' or '.join(donor.scripts)} text.{mostly} "
            "Check `scripts` and the files."
        )
    if own < 0.2 * letters.total():
        reader.inputs.warnings.append(
            f"{donor.label}: only {own / letters.total():.1%} of the corpus's letters are in "
            f"its scripts.{mostly}"
        )
    return learned


def _samples(donor: Donor, reader: CorpusReader) -> list[Sample]:
    sources = [source for source in donor.corpus if source.is_running_text]
    room = reader.resources.memory // _MEMORY_PER_SAMPLE_BYTE // len(sources)
    sizes = [reader.size_in_words(source) for source in donor.corpus]
    shares = dict(zip(donor.corpus, mixture_shares(donor.corpus, sizes), strict=True))
    with reader.progress.stage("sample"):
        drawn = [(sample_lines(source, room), shares[source]) for source in sources]
    return [
        (lines, int(share * 2**44 / sum(map(len, lines))) + 1) for lines, share in drawn if lines
    ]


def _ready_made(
    key: str, donor: Donor, rule: TokenRule, prepared: Preparation, reader: CorpusReader
) -> ReadyMadeDonor:
    host = prepared.host.vocabulary
    with reader.progress.stage("read donor"):
        if donor.tokenizer:
            other = load_tokenizer(donor.tokenizer, donor.pattern)
            reader.inputs.hashes |= other.hashes
            ready = ReadyMadeDonor.of_tokenizer(other.vocabulary, host, rule)
        else:
            entries = reader.word_list(donor.words, donor.encoding)
            ready = ReadyMadeDonor.of_words(entries, host, rule)
    if set(ready.refused.values()) <= {Outcome.FOREIGN} and not ready.candidates:
        raise InputError(
            f"{key} has no {' or '.join(donor.scripts)} token to offer. Check `scripts` and "
            f"`{'tokenizer' if donor.tokenizer else 'words'}`."
        )
    return ready


def donor_report(donor: Donor, graft: Graft) -> DonorReport:
    by_outcome: dict[str, list[bytes]] = {}
    for text, outcome in graft.outcomes.items():
        if not donor.corpus or outcome not in (Outcome.PRESENT, Outcome.NO_ROOM):
            by_outcome.setdefault(outcome.value, []).append(text)
    return DonorReport(
        donor.label,
        len(graft.entries),
        dict(Counter(entry.role.value for entry in graft.entries)),
        {outcome: len(texts) for outcome, texts in by_outcome.items()},
        {outcome: list(map(readable, texts[:_EXAMPLES])) for outcome, texts in by_outcome.items()},
    )


def shortfall_warnings(recipe: Recipe, reports: list[DonorReport], wanted: int) -> list[str]:
    """Say which donors ran short, and refuse a run in which none had anything to give."""

    def why(report: DonorReport) -> str:
        tally = ", ".join(f"{n:,} {o}" for o, n in report.outcomes.items() if o not in _ENTERED)
        return f" (of its tokens: {tally})" if tally else ""

    filled = sum(report.slots for report in reports)
    if not filled:
        reasons = "; ".join(f"{report.name} offers nothing new{why(report)}" for report in reports)
        raise InputError(
            f"The donor {reasons}. Give it other text or words, or loosen its `guard`."
        )
    warnings = []
    for donor, report in zip(recipe.donors, reports, strict=True):
        if not report.slots:
            warnings.append(f"The donor {report.name} adds nothing new{why(report)}.")
        elif donor.tokens and report.slots < donor.tokens:
            warnings.append(
                f"The donor {report.name} has enough for only {report.slots:,} of its "
                f"{donor.tokens:,} slots{why(report)}."
            )
    if filled < wanted:
        warnings.append(
            f"The donors fill {filled:,} of {wanted:,} slots, so only {filled:,} tokens were "
            "pruned."
        )
    return warnings
