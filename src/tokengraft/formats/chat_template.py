"""The text that a chat template itself puts into a conversation."""

import calendar
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment

_CONTENT = "\ue000"  # stands for the user's own words
_FUNCTION = {
    "name": _CONTENT,
    "description": _CONTENT,
    "parameters": {
        "type": "object",
        "properties": {_CONTENT: {"type": "string", "description": _CONTENT}},
        "required": [_CONTENT],
    },
}
_CALL = {"type": "function", "id": "123456789", "function": {"name": _CONTENT, "arguments": {}}}
_ROLES = ("system", "user", "assistant", "tool", "developer")


def fixed_texts(templates: Sequence[str], named_tokens: Mapping[str, str]) -> list[str]:
    """Every literal of the templates, and what they render around sample conversations."""
    if not templates:
        return []
    texts = [*_ROLES]
    environment = _environment()
    for template in templates:
        try:
            texts += _literals(environment, template)
            texts += _renderings(environment, template, named_tokens)
        except Exception:  # a dialect that we cannot parse: take all of its text
            texts.append(template)
        if "strftime_now" in template:
            months = (*calendar.month_name, *calendar.month_abbr, *calendar.day_name)
            texts += [f" {name}" for name in months if name]
    parts = [part for text in texts for part in text.split(_CONTENT)]
    # Content may stand before or after any part, and take its edge's whitespace along.
    forms = (form for part in parts for form in (part, part.strip(), "\n" + part, part + "\n"))
    return sorted({form for form in forms if form.strip()})


def _environment() -> "Environment":
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    environment.globals["strftime_now"] = date(2025, 1, 1).strftime
    return environment


def _without_generation_tags(template: str) -> str:
    """transformers' own {% generation %} block renders its body and nothing else."""
    opened = re.sub(r"({%[-+]?\s*)generation\b", r"\1if true", template)
    return re.sub(r"({%[-+]?\s*)endgeneration\b", r"\1endif", opened)


def _literals(environment: "Environment", template: str) -> Iterator[str]:
    from jinja2 import nodes

    tree = environment.parse(_without_generation_tags(template))
    yield from (node.data for node in tree.find_all(nodes.TemplateData))
    yield from (node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str))


def _renderings(
    environment: "Environment", template: str, named_tokens: Mapping[str, str]
) -> Iterator[str]:
    system, user, assistant, tool = ({"role": r, "content": _CONTENT} for r in _ROLES[:4])
    tools = [{"type": "function", "function": _FUNCTION}]
    chats: list[dict[str, Any]] = [
        {"messages": [user]},
        {"messages": [user, assistant, user], "enable_thinking": False},
        {"messages": [system, user, assistant, user]},
        {"messages": [user], "tools": tools},
        {"messages": [system, user, {**assistant, "tool_calls": [_CALL]}, tool], "tools": tools},
    ]
    compiled = environment.from_string(_without_generation_tags(template))
    for chat in chats:
        for prompt in (True, False):
            with suppress(Exception):  # templates refuse the conversations they do not support
                yield compiled.render(**named_tokens, **chat, add_generation_prompt=prompt)
