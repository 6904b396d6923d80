"""The text that a chat template itself puts into a conversation."""

import calendar
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tokengraft.errors import InputError
from tokengraft.formats import template_renderer as renderer

_PATIENCE_SECONDS = 30  # by the clock, for systems that cannot limit a process's own time


def fixed_texts(templates: Sequence[str], named_tokens: Mapping[str, str]) -> list[str]:
    """Every literal of the templates, and what they render around sample conversations."""
    if not templates:
        return []
    path = list(map(str, sys.path))
    request = {"templates": templates, "named_tokens": dict(named_tokens), "path": path}
    rendered = _render(json.dumps(request))
    if len(rendered) < len(templates):
        place = getattr(templates[len(rendered)], "place", "The chat template")
        raise InputError(
            f"{place} loops or grows without end: short conversations take it over "
            f"{renderer.SECONDS} seconds, {renderer.MEMORY_BYTES >> 20} MB or "
            f"{renderer.CHARACTERS:,} characters. Mend the template, or remove it."
        )
    texts = [*renderer.ROLES, *(text for line in rendered for text in json.loads(line))]
    if any("strftime_now" in template for template in templates):
        months = (*calendar.month_name, *calendar.month_abbr, *calendar.day_name)
        texts += [f" {name}" for name in months if name]
    parts = {part for text in texts for part in text.split(renderer.CONTENT)}
    # Content may stand before or after any part, and take its edge's whitespace along.
    forms = (form for part in parts for form in (part, part.strip(), "\n" + part, part + "\n"))
    return sorted({form.encode(errors="ignore").decode() for form in forms if form.strip()})


@lru_cache(maxsize=8)
def _render(request: str) -> list[bytes]:
    """A line for each template, up to the first that passes a limit."""
    try:
        done = subprocess.run(
            [sys.executable, "-S", "-P", renderer.__file__],  # the request holds the import path
            input=request.encode(),
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
        output, errors = done.stdout, done.stderr
    except subprocess.TimeoutExpired as error:
        output, errors = error.stdout or b"", b"it took too long"
    if not output:
        reason = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(
            f"{sys.executable} could not be run to render the chat template ({reason}). Check "
            "that it is a Python with jinja2."
        )
    return output.split(b"\n")[1:-1]
