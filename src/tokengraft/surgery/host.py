"""The tokenizer that is operated on, and whether it can take a recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from tokengraft.errors import InputError
from tokengraft.measure.probe import PROBE
from tokengraft.recipe import Recipe
from tokengraft.unicode.display import visible
from tokengraft.vocab import Engine, Vocabulary


@dataclass(frozen=True, eq=False)
class Host:
    name: str
    vocabulary: Vocabulary
    engine: Engine
    named_ids: Sequence[int] = ()  # by its configs and post-processor
    template_texts: Sequence[str] = ()  # what its chat templates put into a conversation
    widened: frozenset[str] = frozenset()  # scripts; `engine` still cuts them as the file does


def check_adaptable(name: str, vocabulary: Vocabulary, recipe: Recipe) -> None:
    if not vocabulary.is_adaptable:
        raise InputError(
            f"{name} is an unsupported host: its BPE marks word ends or continuations "
            "(as CLIP's </w> does). It can be audited, but not adapted."
        )
    spans_words = vocabulary.is_plain_bpe and vocabulary.pipeline.keeps_together("a", " a")
    for number, donor in enumerate(recipe.donors):
        if donor.phrases and not (spans_words or (donor.widen and vocabulary.alphabet.byte_level)):
            raise InputError(
                f"donors[{number}].phrases: no token of {name} can span words. That takes a "
                "BPE host whose pre-tokenizer does not cut at spaces, such as Gemma, or a "
                "byte-level one with `widen: true`. Add that, or remove `phrases`."
            )


def check_special_tokens(host: Host, spellings: Sequence[str]) -> None:
    vocabulary = host.vocabulary
    ordinary = [*chain(*PROBE.values()), *host.template_texts] if spellings else []
    for number, spelling in enumerate(spellings):
        signs, text = sum(not (c.isalnum() or c.isspace()) for c in spelling), spelling.encode()
        if spelling in vocabulary.all_ids or spelling in spellings[:number]:
            problem = "exists already. Remove it, or spell it otherwise"
        elif (
            signs < 2
            or not any(map(str.isalpha, spelling))
            or (spelling[0].isalnum() and spelling[-1].isalnum())
            or any(spelling in line for line in ordinary)
            or any(text in (token or b"") for token in vocabulary.texts)
        ):
            problem = "would be found in ordinary text. Spell it as no text does, such as <|name|>"
        elif vocabulary.alphabet.byte_level and vocabulary.alphabet.text(spelling) not in (
            None,
            text,
        ):
            problem = "would decode as other bytes on this host. Spell it in ASCII"
        else:
            continue
        raise InputError(f"special_tokens[{number}]: '{visible(spelling)}' {problem}.")
