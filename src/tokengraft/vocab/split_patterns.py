"""The split patterns of well-known byte-level tokenizers."""

_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _by_letters(digits: str) -> str:
    return rf"(?i:{_CONTRACTIONS})|{_LEAD}\p{{L}}+|{digits}|{_SIGNS}[\r\n]*|{_SPACES}"


def _by_case(ending: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}|{_SIGNS}[\r\n/]*|{_SPACES}"


GPT2 = rf"{_CONTRACTIONS}| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"
# GPT-2's after each digit has been set apart, as one pattern.
GPT2_AFTER_DIGITS = rf"\p{{N}}|{_CONTRACTIONS}| ?\p{{L}}+|{_SIGNS}|\s+(?![^\s\p{{N}}])|\s+"
LLAMA3 = _by_letters(r"\p{N}{1,3}")
QWEN2 = _by_letters(r"\p{N}")
O200K = _by_case(f"(?i:{_CONTRACTIONS})?", r"\p{N}{1,3}")
TEKKEN = _by_case("", r"\p{N}")
DEEPSEEK3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)
BY_NAME = {
    **dict.fromkeys(("gpt2", "r50k_base", "p50k_base"), GPT2),
    **dict.fromkeys(("llama3", "cl100k_base", "cl100k"), LLAMA3),
    **dict.fromkeys(("llama4", "o200k_base", "o200k"), O200K),
    **dict.fromkeys(("qwen2", "qwen3", "qwen"), QWEN2),
    "smollm": GPT2_AFTER_DIGITS,
    "tekken": TEKKEN,
}
