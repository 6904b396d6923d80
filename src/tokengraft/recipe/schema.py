"""The keys of a recipe. docs/recipes.md describes each."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)

from tokengraft.recipe.languages import Language, Languages, Parallel, check_parallel_covers
from tokengraft.recipe.python_values import Held
from tokengraft.recipe.source import LanguageCode, Source, Sources, as_sources
from tokengraft.recipe.values import (
    DEFAULT_MEMORY,
    LEAST_MEMORY,
    Count,
    Encoding,
    Scripts,
    Section,
    Share,
    Size,
    Text,
    Texts,
    TokenizerName,
    listed,
    resolved_scripts,
)
from tokengraft.unicode.alphabet import MAX_TOKEN_CHARACTERS
from tokengraft.unicode.languages import WrittenLanguage, identify

RECIPE_VERSION = 1
SpecialToken = Annotated[str, Field(min_length=1, max_length=MAX_TOKEN_CHARACTERS)]


class Evaluation(Source):
    max_tokens_per_word: Annotated[float, Field(gt=0)] | None = None
    max_change_percent: float | None = None
    max_lines_changed: Share | None = None

    @model_validator(mode="after")
    def _is_text(self) -> Self:
        if not self.is_running_text:
            raise ValueError(f"{self.kind} is no running text. Use files, dataset or text")
        return self


@dataclass(frozen=True)
class HeldOut:
    """One text of a source, once it has been read."""

    name: str
    lines: list[str]
    source: Source


class Care(Source):
    weight: Annotated[float, Field(gt=0)] = 1.0
    max_change_percent: Annotated[float, Field(ge=0)] | None = None


def _switch_or_pattern(value: Any) -> bool | str:
    with suppress(ValueError):
        return TypeAdapter(bool).validate_python(value)
    try:
        return re.compile(str(value)).pattern
    except re.error as error:
        raise ValueError(f"must be true, or a regular expression ({error})") from None


class Prune(Section):
    least_harm: bool = False
    keep_languages: Annotated[tuple[LanguageCode, ...], BeforeValidator(listed)] = ()
    max_change_percent: Annotated[float, Field(ge=0)] | None = None
    care: Annotated[tuple[Care, ...], BeforeValidator(as_sources)] = ()
    reserved: Annotated[bool | str, BeforeValidator(_switch_or_pattern)] = False
    keep: dict[str, Share] = Field(default={})
    only: Scripts = ()
    tail: Annotated[Count, Field(ge=0)] = 0
    spare: Scripts | None = None
    remove: Texts = ()
    protect: Texts = ()
    protect_text: Sources = ()
    untrained: bool = False

    @property
    def has_quotas(self) -> bool:
        return bool(self.keep or self.only or self.tail)

    @property
    def says_what_goes(self) -> bool:
        """If it does not, it adds to the default pruning of `languages`."""
        return bool(self.least_harm or self.has_quotas or self.reserved)

    @field_validator("keep")
    @classmethod
    def _resolve_names(cls, shares: dict[str, float]) -> dict[str, float]:
        resolved: dict[str, float] = {}
        for name, share in shares.items():
            for script in resolved_scripts(name):
                if resolved.setdefault(script, share) != share:
                    raise ValueError(f"{script} is given two shares. Name it once")
        return resolved


def _digits_or_signs(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name != "digits" and (len(name) != 1 or name.isspace() or name.isalpha()):
            raise ValueError(f"'{name}' is not `digits` or one sign. Write [digits, '_', '.']")
    return names


class Donor(Section):
    scripts: Annotated[Scripts, Field(min_length=1)]
    name: Text | None = None
    tokens: Annotated[Count, Field(gt=0)] | None = None
    weight: Annotated[float, Field(gt=0)] = 1.0
    method: Literal["continue", "bpe"] = "continue"
    phrases: Share = 0.0
    corpus: Sources = ()
    tokenizer: TokenizerName | None = None
    pattern: Text | None = None
    words: Texts = ()
    encoding: Encoding | None = None
    has_counts: bool | None = None
    guard: Sources = ()
    widen: bool = False
    accept_drift: bool = False
    allow: Annotated[Texts, AfterValidator(_digits_or_signs)] = ()
    capitalised: bool = False

    @property
    def label(self) -> str:
        return self.name or "+".join(self.scripts)

    @property
    def known_languages(self) -> list[WrittenLanguage]:
        """Those that its sources name. Files do not say which language they hold."""
        codes = (source.wordfreq or source.web for source in self.corpus)
        return list(dict.fromkeys(identify(code) for code in codes if code))

    @property
    def purpose(self) -> str:
        names = " and ".join(language.name for language in self.known_languages)
        return self.name or names or f"text in {' and '.join(self.scripts)} letters"

    @property
    def parts(self) -> "tuple[Donor, ...]":
        """The donors whose words must be sampled to see where the host cuts them."""
        return (self,)

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        self._exactly_one(("corpus", "tokenizer", "words"))
        if self.method != "continue" and not self.corpus:
            raise ValueError("`method` goes with `corpus`. Remove it")
        if self.pattern and not self.tokenizer:
            raise ValueError("`pattern` goes with `tokenizer`. Remove it")
        if self.encoding and not self.words:
            raise ValueError("`encoding` goes with `words`. For a corpus, put it in the source")
        if self.has_counts is not None and not self.words:
            raise ValueError("`has_counts` goes with `words`. For a corpus, put it in the source")
        if self.capitalised and not self.words:
            raise ValueError("`capitalised` goes with `words`. Remove it")
        if self.widen and "Latin" in self.scripts and not self.accept_drift:
            raise ValueError(
                "`widen` for Latin would give English and code other ids. Remove it, or add "
                "`accept_drift: true`"
            )
        if self.phrases and not any(source.is_running_text for source in self.corpus):
            raise ValueError("`phrases` need running text. Add files or a dataset to `corpus`")
        return self


class JointDonor(Donor):
    """The one donor that a recipe's `languages` become. A recipe cannot name it."""

    languages: tuple[Language, ...] = ()  # each with its corpus or word list
    parallel: dict[str, Source] = Field(default={})
    outside_latin: tuple[Donor, ...] = ()  # one for each language that could need `widen`

    @property
    def parts(self) -> tuple[Donor, ...]:
        return self.outside_latin


class Healing(Section):
    corpus: Sources = ()
    tokens: Annotated[Count, Field(gt=0)] | None = None
    minutes: Annotated[float, Field(gt=0)] | None = None
    loss: Literal["auto", "distil", "next-token"] = "auto"
    layers: bool = False
    batch_tokens: Annotated[Count, Field(gt=0)] | None = None
    length: Annotated[Count, Field(gt=0)] | None = None
    learning_rate: Annotated[float, Field(gt=0)] = 1.0
    device: Text | None = None
    report_to: Text | None = None
    accept_harm: bool = False
    # Recipes of releases up to 0.3.0 may have these. They do nothing, and a warning says so.
    rows: Literal["new", "script"] = "new"
    untie: bool = False

    @property
    def warnings(self) -> list[str]:
        retired = {"rows": self.rows != "new", "untie": self.untie}
        return [
            f"The recipe's heal.{key} has no effect in this release. Remove it; `layers: true` "
            "gains more than it did."
            for key, is_set in retired.items()
            if is_set
        ]

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if self.tokens is None and self.minutes is None:
            raise ValueError("needs a budget. Set `tokens` or `minutes`")
        return self


LLAMA_CPP = "llama.cpp"


def _known_runtime(name: str) -> str:
    if name.casefold() != LLAMA_CPP:
        raise ValueError(
            f"'{name}' is no runtime that needs naming. Use {LLAMA_CPP}, which Ollama and "
            "LM Studio run too. vLLM, SGLang and transformers read the folder as it is"
        )
    return LLAMA_CPP


class Recipe(Section):
    version: int = RECIPE_VERSION
    host: TokenizerName
    pattern: Text | None = None
    size: Annotated[Count, Field(gt=0, lt=5_000_000)] | None = None
    special_tokens: Annotated[tuple[SpecialToken, ...], BeforeValidator(listed)] = ()
    prune: Prune = Field(default_factory=Prune)
    tokens: Annotated[Count, Field(gt=0)] | None = None
    donors: Annotated[tuple[Donor, ...], BeforeValidator(listed)] = ()
    languages: Languages = ()
    parallel: Parallel = Field(default={})
    evaluate: Annotated[tuple[Evaluation, ...], BeforeValidator(as_sources)] = ()
    runtimes: Annotated[
        tuple[Annotated[str, AfterValidator(_known_runtime)], ...], BeforeValidator(listed)
    ] = ()
    model: Text | None = None
    heal: Healing | None = None
    memory: Size = DEFAULT_MEMORY
    output: Text | None = None
    provenance: dict[str, Any] = Field(default={})  # of resolved recipes; ignored when read

    @property
    def donor_scripts(self) -> frozenset[str]:
        return frozenset(script for donor in self.donors for script in donor.scripts)

    @property
    def slots_asked(self) -> int | None:
        """For the donors and the special tokens; None for all that is on offer."""
        sharing = any(donor.tokens is None for donor in self.donors)
        donors = self.tokens if sharing else sum(donor.tokens or 0 for donor in self.donors)
        return None if donors is None else donors + len(self.special_tokens)

    @property
    def sources(self) -> Iterator[Source]:
        yield from (*self.evaluate, *self.prune.protect_text, *self.prune.care)
        yield from (source for donor in self.donors for source in (*donor.corpus, *donor.guard))
        yield from (source for entry in self.languages for source in entry.corpus)
        yield from self.parallel.values()
        if self.heal:
            yield from self.heal.corpus

    @property
    def is_all_on_disk(self) -> bool:
        named = [self.host, *(d.tokenizer for d in self.donors), *(s.texts for s in self.sources)]
        return not any(isinstance(each, Held) for each in named)

    @field_validator("version")
    @classmethod
    def _is_readable(cls, version: int) -> int:
        if not 1 <= version <= RECIPE_VERSION:
            raise ValueError(f"this release reads version {RECIPE_VERSION}. Upgrade tokengraft")
        return version

    @field_validator("memory")
    @classmethod
    def _is_enough(cls, memory: int) -> int:
        if memory < LEAST_MEMORY:
            raise ValueError("is too little. Set at least 256MB")
        return memory

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        check_parallel_covers(self.languages, self.parallel)
        has_defaults = self.languages or self.size or self.special_tokens
        if not (self.donors or has_defaults):
            raise ValueError(
                "`donors` is missing or empty. Add one, name `languages`, or set a smaller `size`"
            )
        if not ("prune" in self.model_fields_set or has_defaults):
            raise ValueError("`prune` is missing. Add it, or set a larger `size`")
        has_limits = self.prune.care or self.prune.max_change_percent is not None
        by_default = self.languages and not self.prune.says_what_goes
        if has_limits and not (self.prune.least_harm or by_default):
            raise ValueError(
                "prune.care and prune.max_change_percent go with `least_harm: true`. Add it"
            )
        if (self.heal or self.prune.untrained) and not self.model:
            raise ValueError("`heal` and `prune.untrained` need weights. Name them under `model`")
        return self
