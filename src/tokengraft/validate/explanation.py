"""How a text is encoded, or how a token is built and where that fails."""

from collections.abc import Iterator, Sequence

from tokengraft.results import Derivation, Explanation, MergeStep, TokenVerdict
from tokengraft.unicode.display import readable, visible
from tokengraft.validate.corruption import corrupting_tokens
from tokengraft.validate.deaths import dead_findings
from tokengraft.validate.liveness import judge_tokens
from tokengraft.validate.model_proofs import piece_text
from tokengraft.vocab import Bpe, Engine, Vocabulary

MAX_CHARACTERS = 1000  # the steps of a text grow with the square of its length


def explanation(
    vocabulary: Vocabulary, engine: Engine, given: str, index: int | None
) -> Explanation:
    """Of the token with this id, or else of the text."""
    if index is None:
        shown, ids = visible(given), engine.encode([given])[0]
        pre_tokens = list(_pre_tokens(given, vocabulary, engine))
    elif index in vocabulary.special_ids or not vocabulary.texts[index]:
        shown, ids, pre_tokens = vocabulary.display(index), [index], []
    else:
        shown, pre_tokens = vocabulary.display(index), [vocabulary.texts[index] or b""]
        ids = (
            [index]
            if vocabulary.graph.built[index]
            else engine.pieces(vocabulary.tokens[index] or "")
        )
    if index is not None and len(vocabulary.spellings[index] or "") > MAX_CHARACTERS:
        pre_tokens = []
    return Explanation(
        text=shown,
        ids=ids,
        steps=_steps(vocabulary, engine, pre_tokens),
        derivations=_derivations(vocabulary, ids),
        verdict=None if index is None else _verdict(vocabulary, engine, index),
    )


def _pre_tokens(text: str, vocabulary: Vocabulary, engine: Engine) -> Iterator[bytes]:
    """Added tokens are taken out first, and what lies between them is split."""
    split, start = vocabulary.pipeline.pre_tokens, 0
    encoding = engine.tokenizer.encode(text, add_special_tokens=False)
    for token, (first, end) in zip(encoding.ids, encoding.offsets, strict=True):
        if (
            token in vocabulary.special_ids
            and (vocabulary.spellings[token] or "") in text[first:end]
        ):
            yield from split(text[start:first])
            start = end
    yield from split(text[start:])


def _steps(
    vocabulary: Vocabulary, engine: Engine, pre_tokens: Sequence[bytes]
) -> list[list[MergeStep]]:
    def names(pieces: Sequence[int]) -> list[str]:
        return [piece_text(vocabulary, piece) for piece in pieces]

    encoder = vocabulary.encoder() if isinstance(vocabulary, Bpe) else None
    found = []
    for text in pre_tokens:
        final = engine.pieces(vocabulary.alphabet.spelling(text))
        if encoder is None:
            found.append(
                [MergeStep("start", None, [readable(text)]), MergeStep("split", None, names(final))]
            )
            continue
        trace = list(encoder.trace(text))
        steps = [MergeStep("start" if r is None else "merge", r, names(p)) for r, p in trace]
        if vocabulary.looks_up_words and len(final) == 1 < len(trace[-1][1]):
            steps.append(MergeStep("look-up", None, names(final)))
        found.append(steps)
    return found


def _derivations(vocabulary: Vocabulary, ids: Sequence[int]) -> list[Derivation]:
    return [
        Derivation(
            token,
            visible(vocabulary.spellings[token] or ""),
            vocabulary.display(token),
            int(vocabulary.graph.ranks[token]) if vocabulary.graph.ranks[token] >= 0 else None,
            [part for part in vocabulary.graph.parts[token].tolist() if part >= 0],
        )
        for token in vocabulary.graph.build_order(ids)
    ]


def _verdict(vocabulary: Vocabulary, engine: Engine, token: int) -> TokenVerdict:
    core = (vocabulary.texts[token] or b"").strip()
    holders = (index for index, text in enumerate(vocabulary.texts) if text and core in text)
    dependents = vocabulary.graph.falls_with(token, holders)
    verdicts = judge_tokens(vocabulary, engine, [token, *dependents[:200]])
    corrupting = corrupting_tokens(vocabulary, engine) if token in vocabulary.special_ids else []
    faults = [*corrupting, *dead_findings(vocabulary, verdicts.deaths)]
    fault = next((finding for finding in faults if finding.id == token), None)
    special = vocabulary.spellings[token] if token in vocabulary.special_ids else None
    return TokenVerdict(
        token,
        vocabulary.spellings[token] or "",
        vocabulary.display(token),
        verdicts.status[token].value,
        fault.reason if fault else None,
        fault.evidence if fault else None,
        verdicts.witnesses.get(token, special),
        len(dependents),
    )
