"""The tokenizer that is operated on, and whether it can take a recipe."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokengraft.errors import InputError
from tokengraft.recipe import Recipe
from tokengraft.vocab import Engine, Vocabulary


@dataclass(frozen=True, eq=False)
class Host:
    name: str
    vocabulary: Vocabulary
    engine: Engine
    named_ids: Sequence[int] = ()  # by its configs and post-processor
    template_texts: Sequence[str] = ()  # what its chat templates put into a conversation


def check_host(name: str, vocabulary: Vocabulary, recipe: Recipe) -> None:
    if not vocabulary.is_adaptable:
        raise InputError(
            f"{name} is an unsupported host: its BPE marks word ends or continuations "
            "(as CLIP's </w> does). It can be audited, but not adapted."
        )
    spans_words = vocabulary.is_plain_bpe and vocabulary.pipeline.keeps_together("a", " a")
    for number, donor in enumerate(recipe.donors):
        if donor.phrases and not spans_words:
            raise InputError(
                f"donors[{number}].phrases: no token of {name} can span words. That takes a "
                "BPE host whose pre-tokenizer does not cut at spaces, such as Gemma. Remove "
                "`phrases`."
            )
