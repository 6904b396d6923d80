"""A program that renders chat templates, since only a process can be held to limits.

It reads one JSON request, and writes a line for each template: the texts, as a JSON list.
It imports nothing of tokengraft, so that it starts quickly.
"""

import json
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

CONTENT = "\ue000"  # stands for the user's own words
ROLES = ("system", "user", "assistant", "tool", "developer")
SECONDS, MEMORY_BYTES, CHARACTERS = 3, 1 << 28, 1 << 20  # for each template
_EXCESSES = (MemoryError, OverflowError, RecursionError)
_FUNCTION = {
    "name": CONTENT,
    "description": CONTENT,
    "parameters": {
        "type": "object",
        "properties": {CONTENT: {"type": "string", "description": CONTENT}},
        "required": [CONTENT],
    },
}
_CALL = {"type": "function", "id": "123456789", "function": {"name": CONTENT, "arguments": {}}}


def _texts(template: str, named_tokens: Mapping[str, str]) -> Iterator[str]:
    from jinja2 import nodes
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    environment.globals["strftime_now"] = date(2025, 1, 1).strftime
    try:
        tree = environment.parse(_without_generation_tags(template))
        yield from (node.data for node in tree.find_all(nodes.TemplateData))
        yield from (n.value for n in tree.find_all(nodes.Const) if isinstance(n.value, str))
        yield from _renderings(environment.from_string(tree), named_tokens)
    except _EXCESSES:
        raise
    except Exception:  # a dialect that we cannot parse: take all of its text
        yield template


def _without_generation_tags(template: str) -> str:
    """transformers' own {% generation %} block renders its body and nothing else."""
    opened = re.sub(r"({%[-+]?\s*)generation\b", r"\1if true", template)
    return re.sub(r"({%[-+]?\s*)endgeneration\b", r"\1endif", opened)


def _renderings(compiled: Any, named_tokens: Mapping[str, str]) -> Iterator[str]:
    system, user, assistant, tool = ({"role": r, "content": CONTENT} for r in ROLES[:4])
    tools = [{"type": "function", "function": _FUNCTION}]
    chats: list[dict[str, Any]] = [
        {"messages": [user]},
        {"messages": [user, assistant, user], "enable_thinking": False},
        {"messages": [system, user, assistant, user]},
        {"messages": [user], "tools": tools},
        {"messages": [system, user, {**assistant, "tool_calls": [_CALL]}, tool], "tools": tools},
    ]
    for chat in chats:
        for prompt in (True, False):
            try:
                yield compiled.render(**named_tokens, **chat, add_generation_prompt=prompt)
            except _EXCESSES:
                raise
            except Exception:  # templates refuse the conversations they do not support
                continue


def _main() -> None:
    request = json.load(sys.stdin)
    sys.path[:] = request["path"]
    import jinja2.sandbox  # noqa: F401

    with suppress(ImportError, ValueError, OSError):  # not every system has this limit
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    print(flush=True)  # from here on, a failure is a template's
    for template in request["templates"]:
        if hasattr(signal, "setitimer"):  # the signal ends the process, even inside C code
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
        texts = set(_texts(template, request["named_tokens"]))
        if sum(map(len, texts)) > CHARACTERS:
            return
        print(json.dumps(list(texts)), flush=True)


if __name__ == "__main__":
    _main()
