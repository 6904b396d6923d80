"""The files that travel with a tokenizer.json: its configs and chat templates."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokengraft.errors import InputError
from tokengraft.files import decode_text, dump_json, parse_json, read_limited
from tokengraft.unicode.display import visible
from tokengraft.vocab import Vocabulary

CONFIG = "tokenizer_config.json"
DEFAULT = "default"  # the name of the chat template that is used unless another is asked for
# None of these lists the model's vocabulary, so surgery cannot make them stale.
# config.json is here because transformers picks the tokenizer class by it.
SIDE_PATTERNS = (
    CONFIG,
    "special_tokens_map.json",
    "added_tokens.json",
    "config.json",
    "generation_config.json",
    "normalizer.json",
    "chat_template.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
)
_PLAIN_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_MAX_BYTES = 64 << 20
_PATH_KEYS = ("tokenizer_file", "vocab_file", "merges_file", "fast_tokenizer_files")
_ID_LISTS = ("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "force_words_ids")


class ChatTemplate(str):
    """A template's text, which knows where it stands, for messages."""

    place: str


@dataclass(frozen=True)
class SideFiles:
    files: Mapping[str, bytes] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "SideFiles":
        files = {}
        for path in sorted(path for pattern in SIDE_PATTERNS for path in folder.glob(pattern)):
            data = decode_text(read_limited(path, _MAX_BYTES), str(path)).encode()
            if path.suffix == ".json" and not isinstance(parse_json(data, str(path)), dict):
                raise InputError(f"{path} is not a JSON object. Download or save it again.")
            files[path.relative_to(folder).as_posix()] = data
        return cls(files)

    def json(self, name: str) -> dict[str, Any]:
        return parse_json(self.files[name], name) if name in self.files else {}

    def with_config(self, **defaults: Any) -> "SideFiles":
        """These files, with the keys that the tokenizer's config lacks filled in."""
        return SideFiles({**self.files, CONFIG: dump_json({**defaults, **self.json(CONFIG)}, 2)})

    def for_output(self) -> dict[str, bytes]:
        """The same files, less any pointer to the host's own, and enough for AutoTokenizer."""
        config = self.json(CONFIG)
        cleaned = {k: v for k, v in config.items() if not (k in _PATH_KEYS and v)}
        if "tokenizer_class" not in config and "model_type" not in self.json("config.json"):
            cleaned["tokenizer_class"] = "PreTrainedTokenizerFast"
        changed = {} if cleaned == config else {CONFIG: dump_json(cleaned, 2)}
        return {**self.files, **changed}

    def _templates(self) -> Iterator[tuple[str, ChatTemplate]]:
        """Each with its name. Of two with one name, transformers takes the later."""
        found: list[tuple[str, Any, Any]] = []
        for file in ("chat_template.json", CONFIG):
            value = self.json(file).get("chat_template")
            if isinstance(value, list):
                entries = [e if isinstance(e, dict) else {"template": e} for e in value]
                found += [(file, e.get("name", DEFAULT), e.get("template")) for e in entries]
            else:
                named = value if isinstance(value, dict) else {DEFAULT: value}
                found += [(file, *entry) for entry in named.items()]
        for file, data in self.files.items():
            if file.endswith(".jinja"):
                found.append((file, Path(file).stem if "/" in file else DEFAULT, data.decode()))
        for file, name, text in found:
            if text and isinstance(text, str):
                template = ChatTemplate(text)
                template.place = f"The chat template '{visible(str(name))}' in {file}"
                yield str(name), template

    @property
    def chat_templates(self) -> list[str]:
        """All of them, also one that another file overrides."""
        return [template for _, template in self._templates()]

    @property
    def named_templates(self) -> dict[str, str]:
        return {name: str(template) for name, template in self._templates()}

    @property
    def names_a_class(self) -> bool:
        """Whether transformers would read the vocabulary through a model's own tokenizer class."""
        named = self.json(CONFIG).get("tokenizer_class")
        model = self.json("config.json")
        named = named or model.get("tokenizer_class") or model.get("model_type")
        return bool(named) and named not in _PLAIN_CLASSES

    @property
    def named_tokens(self) -> dict[str, str]:
        """Spellings by their role, such as bos_token."""
        named = {}
        for name in ("special_tokens_map.json", CONFIG):
            for key, value in self.json(name).items():
                if key.endswith("_token"):
                    named[key] = value
                elif key.endswith("special_tokens") and isinstance(value, list | dict):
                    items = value.items() if isinstance(value, dict) else enumerate(value)
                    named |= {f"{key}[{role}]": token for role, token in items}
        contents = {k: v.get("content") if isinstance(v, dict) else v for k, v in named.items()}
        return {role: token for role, token in contents.items() if isinstance(token, str)}

    def named_ids(self, vocabulary: Vocabulary) -> list[int]:
        """The tokens that anything outside the model names, by id or by spelling."""
        ids = [index for _, index, _ in self.id_claims(vocabulary)]
        ids += [vocabulary.ids.get(token, -1) for token in self.named_tokens.values()]
        return [index for index in ids if 0 <= index < len(vocabulary)]

    def id_claims(self, vocabulary: Vocabulary) -> Iterator[tuple[str, int, str | None]]:
        """Each id that is named outside the model: where, the id, and the spelling if given."""
        yield from vocabulary.pipeline.id_claims()
        decoder = self.json(CONFIG).get("added_tokens_decoder")
        for index, added in decoder.items() if isinstance(decoder, dict) else ():
            if index.isdecimal() and isinstance(added, dict):
                yield CONFIG, int(index), added.get("content")
        for content, index in self.json("added_tokens.json").items():
            if isinstance(index, int):
                yield "added_tokens.json", index, content
        for name in ("config.json", "generation_config.json"):
            for key, index in _config_ids(self.json(name)):
                yield f"{name} ({key})", index, None


def _config_ids(config: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    for key, value in config.items():
        if key == "forced_decoder_ids" and isinstance(value, list):
            yield from ((key, i) for pair in value for i in list(_integers(pair))[1:])
        elif key.endswith(("token_id", "token_ids", "token_index")) or key in _ID_LISTS:
            yield from ((key, index) for index in _integers(value))
        elif isinstance(value, dict):
            yield from _config_ids(value)


def _integers(value: Any) -> Iterator[int]:
    if isinstance(value, list):
        for item in value:
            yield from _integers(item)
    elif type(value) is int and value >= 0:
        yield value
