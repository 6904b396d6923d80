"""`explain`: how a text is encoded, or how a token is built and where that fails."""

from dataclasses import replace

from tokengraft.errors import InputError
from tokengraft.formats.loading import TokenizerInput
from tokengraft.progress import Progress
from tokengraft.results import Explanation
from tokengraft.validate.explanation import MAX_CHARACTERS, explanation
from tokengraft.validate.structure import open_subject
from tokengraft.vocab import Vocabulary


def explain(
    tokenizer: TokenizerInput,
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
    engine, vocabulary = subject.engine, subject.tokenizer.vocabulary
    if engine is None:
        raise InputError(
            f"{subject.tokenizer.name}: {subject.structure[-1].evidence} Run `tokengraft audit`."
        )

    report = explanation(vocabulary, engine, given, _find_token(vocabulary, text, token, id))
    return replace(report, warnings=[*subject.tokenizer.warnings, *report.warnings])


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
