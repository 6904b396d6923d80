"""`explain`: how a text is encoded, or how a token is built and where that fails."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tokengraft.alphabet import readable, visible
from tokengraft.bpe import BpeEncoder
from tokengraft.engine import Engine, FrontEnd
from tokengraft.errors import InputError
from tokengraft.merge_graph import MergeGraph
from tokengraft.pipeline.inspection import open_subject
from tokengraft.progress import Progress
from tokengraft.results import Derivation, Explanation, MergeStep, TokenVerdict
from tokengraft.validate.liveness import judge_tokens
from tokengraft.validate.model_proofs import piece_text
from tokengraft.vocabulary import Vocabulary

MAX_CHARACTERS = 1000


def explain(
    tokenizer: str | Path,
    text: str | None = None,
    *,
    token: str | None = None,
    id: int | None = None,  # noqa: A002
    pattern: str | None = None,
    progress: Progress | None = None,
) -> Explanation:
    """Explain one of: a text, a token by its spelling or text, or a token by its id."""
    if sum(given is not None for given in (text, token, id)) != 1:
        raise InputError("Give exactly one of a text, --token and --id.")
    given = text or token or ""
    if len(given) > MAX_CHARACTERS or given.encode(errors="ignore").decode() != given:
        raise InputError(f"Give valid text of at most {MAX_CHARACTERS:,} characters.")
    with (progress or Progress()).stage("read"):
        subject = open_subject(tokenizer, pattern)
    graph, engine, vocabulary = subject.graph, subject.engine, subject.graph.vocabulary
    if engine is None:
        raise InputError(f"{tokenizer}: {subject.structure[-1].evidence} Run `tokengraft audit`.")

    index = _find_token(vocabulary, text, token, id)
    if index is None:
        shown, ids = visible(given), engine.encode([given])[0]
        pre_tokens = list(_pre_tokens(given, vocabulary, engine))
    elif index in vocabulary.special_ids or not vocabulary.texts[index]:
        shown, ids, pre_tokens = vocabulary.display(index), [index], []
    else:
        shown, pre_tokens = vocabulary.display(index), [vocabulary.texts[index] or b""]
        ids = [index] if graph.built[index] else engine.pieces(vocabulary.tokens[index] or "")
    return Explanation(
        text=shown,
        ids=ids,
        steps=_steps(vocabulary, engine, pre_tokens),
        derivations=_derivations(graph, ids),
        verdict=None if index is None else _verdict(graph, engine, index),
    )


def _find_token(
    vocabulary: Vocabulary, text: str | None, token: str | None, index: int | None
) -> int | None:
    if index is not None:
        if not 0 <= index < len(vocabulary) or vocabulary.spellings[index] is None:
            raise InputError(
                f"No token has the id {index}. Ids run from 0 to {len(vocabulary) - 1}."
            )
        return index
    known = vocabulary.all_ids
    if token is not None:
        found = known.get(token, known.get(vocabulary.alphabet.spelling(token.encode())))
        if found is None:
            raise InputError(f"'{token}' is not one token. Give it as the text to see its pieces.")
        return found
    # A text that is a token's very spelling, as ▁word or Ġword is, means that token.
    is_one_byte = vocabulary.alphabet.byte_level and known.get(text or "") in vocabulary.byte_ids
    return None if is_one_byte and not (text or "").isascii() else known.get(text or "")


def _pre_tokens(text: str, vocabulary: Vocabulary, engine: Engine) -> Iterator[bytes]:
    """Added tokens are taken out first, and what lies between them is split."""
    split, start = FrontEnd(vocabulary.settings).pre_tokens, 0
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

    encoder = BpeEncoder(vocabulary) if vocabulary.kind == "BPE" else None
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
        if vocabulary.model.get("ignore_merges") and len(final) == 1 < len(trace[-1][1]):
            steps.append(MergeStep("look-up", None, names(final)))
        found.append(steps)
    return found


def _derivations(graph: MergeGraph, ids: Sequence[int]) -> list[Derivation]:
    vocabulary = graph.vocabulary
    return [
        Derivation(
            token,
            visible(vocabulary.spellings[token] or ""),
            vocabulary.display(token),
            int(graph.ranks[token]) if graph.ranks[token] >= 0 else None,
            [part for part in graph.parts[token].tolist() if part >= 0],
        )
        for token in graph.build_order(ids)
    ]


def _verdict(graph: MergeGraph, engine: Engine, token: int) -> TokenVerdict:
    vocabulary = graph.vocabulary
    dependents = graph.falls_with(token)
    verdicts = judge_tokens(graph, engine, [token, *dependents[:200]])
    death = verdicts.deaths.get(token)
    special = vocabulary.spellings[token] if token in vocabulary.special_ids else None
    return TokenVerdict(
        token,
        vocabulary.spellings[token] or "",
        vocabulary.display(token),
        verdicts.status[token].value,
        death.reason.value if death else None,
        death.evidence if death else None,
        verdicts.witnesses.get(token, special),
        len(dependents),
    )
