"""The kinds of value that a recipe's keys take."""

import codecs
import re
from collections.abc import Iterable
from typing import Annotated, Any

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
    model_validator,
)

from tokengraft.errors import InputError
from tokengraft.recipe.python_values import PLAIN, Held
from tokengraft.unicode.scripts import resolve_script

DEFAULT_MEMORY = 2_000_000_000
LEAST_MEMORY = 256_000_000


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


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def resolved_scripts(name: Any) -> tuple[str, ...]:
    try:
        return resolve_script(str(name))
    except InputError as error:
        raise ValueError(str(error)) from None


def _script_names(names: Any) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(script for name in listed(names) for script in resolved_scripts(name))
    )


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
    has_rows = isinstance(held.value, Iterable) or hasattr(held.value, "columns")
    if isinstance(held.value, str | bytes) or not has_rows:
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
Texts = Annotated[tuple[Text, ...], BeforeValidator(listed)]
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
