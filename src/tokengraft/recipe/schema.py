"""The keys of a recipe. docs/recipes.md describes each."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from tokengraft.errors import InputError
from tokengraft.recipe.objects import PLAIN, Held
from tokengraft.unicode.scripts import resolve_script

RECIPE_VERSION = 1
DEFAULT_MEMORY = 2_000_000_000
LEAST_MEMORY = 256_000_000
DATASET_KEYS = ("config", "split", "revision", "token")
SOURCE_KINDS = ("files", "dataset", "wordfreq", "frequencies", "counts", "text", "texts")


def parse_size(value: Any) -> Any:
    """Bytes from a number or from text such as 20GB, 512 MiB or 1.5g."""
    if not isinstance(value, str):
        return value
    # pydantic would stop at a comma or a second word, and read 2,5GB as two bytes.
    if match := re.fullmatch(r"([\d_]+(?:\.\d+)?) ?([kmgt]i?)?b?", value.strip().lower()):
        return int(TypeAdapter(ByteSize).validate_python(f"{float(match[1]):f}{match[2] or ''}b"))
    raise ValueError(f"'{value}' is not a size. Write one such as 500MB or 20GB")


def parse_memory(value: int | str) -> int:
    """The `memory` setting, where it is given outside a recipe."""
    try:
        memory = int(parse_size(value))
    except ValueError as error:
        raise InputError(f"memory: {error}.") from None
    if memory < LEAST_MEMORY:
        raise InputError(f"memory: {value} is too little. Set at least 256MB.")
    return memory


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _resolved(name: Any) -> tuple[str, ...]:
    try:
        return resolve_script(str(name))
    except InputError as error:
        raise ValueError(str(error)) from None


def _script_names(names: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(script for name in _listed(names) for script in _resolved(name)))


def _known_encoding(name: str) -> str:
    try:
        b"a".decode(name, "ignore")
    except LookupError:
        raise ValueError(f"'{name}' is not an encoding. Try windows-1251 or koi8-u") from None
    return codecs.lookup(name).name


def _whole_number(value: Any) -> Any:
    if isinstance(value, bool) or (isinstance(value, str) and re.fullmatch(r"\d+\.000", value)):
        raise ValueError(f"'{value}' is not a plain whole number. Write one such as 60000")
    return value


def _name_or_object(value: Any) -> str | Held:
    if not (value and isinstance(value, str)) and isinstance(value, (*PLAIN, list, dict)):
        raise ValueError("must be a path, a hub name or, from Python, a tokenizer")
    return value if isinstance(value, str | Held) else Held(value)


def _iterable(value: Any) -> Held:
    held = value if isinstance(value, Held) else Held(value)
    if isinstance(held.value, str | bytes) or not isinstance(held.value, Iterable):
        raise ValueError(
            f"a value of type {type(held.value).__name__} is no corpus. Give a Dataset or an "
            "iterable of strings. One string goes under `text`, and a path under `files`"
        )
    return held


_BY_NAME = (PlainSerializer(str), WithJsonSchema({"type": "string"}))
TokenizerName = Annotated[str | Held, PlainValidator(_name_or_object), *_BY_NAME]
HeldTexts = Annotated[Held, PlainValidator(_iterable), *_BY_NAME]
Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0)]
Count = Annotated[int, BeforeValidator(_whole_number)]
Share = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_listed)]
Scripts = Annotated[tuple[str, ...], BeforeValidator(_script_names)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        arbitrary_types_allowed=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """A key with no value is a key left out, which is how --set removes one."""
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}

    def _exactly_one(self, keys: tuple[str, ...]) -> None:
        given = [key for key in keys if getattr(self, key)]
        if len(given) != 1:
            found = f"has {' and '.join(given)}" if given else "has none"
            raise ValueError(f"needs exactly one of {', '.join(keys)}, and {found}")


class Source(Section):
    files: Texts = ()
    dataset: Text | None = None
    wordfreq: Text | None = None
    min_frequency: Share | None = None
    frequencies: Texts = ()
    counts: Texts = ()
    text: Text | None = None
    texts: HeldTexts | None = None
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    limit: Size | None = None
    format: Literal["text", "jsonl", "csv", "parquet", "arrow"] | None = None
    column: Text | None = None
    encoding: Encoding | None = None
    skip_damaged: bool = False
    config: Text | None = None
    split: Text | None = None
    revision: Text | None = None
    token: Text | None = Field(default=None, exclude=True, repr=False)

    @property
    def kind(self) -> str:
        return next(kind for kind in SOURCE_KINDS if getattr(self, kind))

    @property
    def is_running_text(self) -> bool:
        return self.kind in ("files", "dataset", "text", "texts")

    @property
    def label(self) -> str:
        value = getattr(self, self.kind)
        return (
            f"{self.kind}: {(', '.join(value) if isinstance(value, tuple) else str(value))[:200]}"
        )

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        self._exactly_one(SOURCE_KINDS)
        kinds_by_key = {
            "min_frequency": ("wordfreq",),
            **dict.fromkeys(DATASET_KEYS, ("dataset",)),
            **dict.fromkeys(("format", "skip_damaged"), ("files", "dataset")),
            "split": ("dataset", "texts"),
            "limit": ("files", "dataset", "texts"),
            "encoding": ("files", "dataset", "frequencies"),
            "column": ("files", "dataset", "frequencies", "texts"),
        }
        for key, kinds in kinds_by_key.items():
            if getattr(self, key) and self.kind not in kinds:
                raise ValueError(f"`{key}` goes with {' or '.join(kinds)}, not with {self.kind}")
        return self


def _sources(value: Any) -> list[Any]:
    return [{"files": item} if isinstance(item, str) else item for item in _listed(value)]


def _shares_fit(sources: tuple[Source, ...]) -> tuple[Source, ...]:
    total = sum(source.share or 0 for source in sources)
    if any(source.share is None for source in sources):
        if total > 1 - 1e-9:
            raise ValueError(f"the shares add up to {total:g} and leave nothing for the rest")
    elif total > 1 + 1e-9:
        raise ValueError(f"the shares add up to {total:g}. Make them add up to 1")
    return sources


Sources = Annotated[tuple[Source, ...], BeforeValidator(_sources), AfterValidator(_shares_fit)]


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


class Prune(Section):
    keep: dict[str, Share] = {}
    only: Scripts = ()
    tail: Annotated[Count, Field(ge=0)] = 0
    spare: Scripts | None = None
    remove: Texts = ()
    protect: Texts = ()
    protect_text: Sources = ()
    untrained: bool = False

    @field_validator("keep")
    @classmethod
    def _resolve_names(cls, shares: dict[str, float]) -> dict[str, float]:
        resolved: dict[str, float] = {}
        for name, share in shares.items():
            for script in _resolved(name):
                if resolved.setdefault(script, share) != share:
                    raise ValueError(f"{script} is given two shares. Name it once")
        return resolved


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
    guard: Sources = ()

    @property
    def label(self) -> str:
        return self.name or "+".join(self.scripts)

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        self._exactly_one(("corpus", "tokenizer", "words"))
        if self.method != "continue" and not self.corpus:
            raise ValueError("`method` goes with `corpus`. Remove it")
        if self.pattern and not self.tokenizer:
            raise ValueError("`pattern` goes with `tokenizer`. Remove it")
        if self.encoding and not self.words:
            raise ValueError("`encoding` goes with `words`. For a corpus, put it in the source")
        if self.phrases and not any(source.is_running_text for source in self.corpus):
            raise ValueError("`phrases` need running text. Add files or a dataset to `corpus`")
        return self


class Healing(Section):
    corpus: Sources = ()
    tokens: Annotated[Count, Field(gt=0)] | None = None
    minutes: Annotated[float, Field(gt=0)] | None = None
    device: Text | None = None

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if self.tokens is None and self.minutes is None:
            raise ValueError("needs a budget. Set `tokens` or `minutes`")
        return self


class Recipe(Section):
    version: int = RECIPE_VERSION
    host: TokenizerName
    pattern: Text | None = None
    prune: Prune
    tokens: Annotated[Count, Field(gt=0)] | None = None
    donors: Annotated[tuple[Donor, ...], BeforeValidator(_listed), Field(min_length=1)]
    evaluate: Annotated[tuple[Evaluation, ...], BeforeValidator(_sources)] = ()
    model: Text | None = None
    heal: Healing | None = None
    memory: Size = DEFAULT_MEMORY
    output: Text | None = None
    provenance: dict[str, Any] = {}  # written into resolved recipes, and ignored when read

    @property
    def donor_scripts(self) -> frozenset[str]:
        return frozenset(script for donor in self.donors for script in donor.scripts)

    @property
    def sources(self) -> Iterator[Source]:
        yield from (*self.evaluate, *self.prune.protect_text)
        yield from (source for donor in self.donors for source in (*donor.corpus, *donor.guard))
        yield from self.heal.corpus if self.heal else ()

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
    def _has_its_model(self) -> Self:
        if (self.heal or self.prune.untrained) and not self.model:
            raise ValueError("`heal` and `prune.untrained` need weights. Name them under `model`")
        return self
