"""A passage in the student's tokens and in the host's, and the places where both end a token."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from operator import eq
from typing import Any, Self

import numpy as np

from tokengraft.errors import InputError
from tokengraft.model.healing.host import Host
from tokengraft.model.healing.text import ChatPart, Passage, Text, plain_text
from tokengraft.model.running.conversations import rendered
from tokengraft.model.running.framing import Frame
from tokengraft.vocab import Engine

_LONGEST_WORD = 48  # in characters
_SPACE = re.compile(r"\s")


@dataclass(frozen=True)
class Lesson:
    student: np.ndarray
    host: np.ndarray  # as `Host.places` has them
    ends: np.ndarray  # pairs of positions, at which both end a token at the same place
    prompt: int  # so many of the student's tokens are read, but are not to be written
    is_chat: bool

    def framed(self, frame: Frame) -> Self:
        before, after = (np.array(ids, dtype=int) for ids in frame)
        student = np.concatenate([before, self.student, after])
        host = np.concatenate([before, self.host, after])
        opening = np.arange(len(before))[:, None].repeat(2, axis=1)
        closing = np.arange(-len(after), 0)[:, None] + [len(student), len(host)]
        ends = np.concatenate([opening, self.ends + len(before), closing])
        return replace(
            self, student=student, host=host, ends=ends, prompt=self.prompt + len(before)
        )


def make_lessons(texts: Sequence[Text], student: Engine, host: Host, longest: int) -> list[Lesson]:
    """Each is cut at the last shared end within `longest` tokens, and so may be empty."""
    strings = [text.text for text in texts]
    short, long = (
        engine.tokenizer.encode_batch(strings, add_special_tokens=False)
        for engine in (student, host.engine)
    )
    lessons = []
    for text, ours, theirs in zip(texts, short, long, strict=True):
        our_ends = _ends(ours)
        their_ends = _ends(theirs)
        shared = [(at, their_ends[end]) for end, at in our_ends.items() if end in their_ends]
        ends = np.array([pair for pair in shared if max(pair) < longest], dtype=int).reshape(-1, 2)
        our_count, their_count = ends[-1] + 1 if len(ends) else (0, 0)
        lessons.append(
            Lesson(
                student=np.array(ours.ids[:our_count], dtype=int),
                host=host.places[theirs.ids[:their_count]],
                ends=ends,
                prompt=sum(end <= text.prompt for _, end in ours.offsets) if text.prompt else 0,
                is_chat=text.is_chat,
            )
        )
    return lessons


def _ends(encoding: Any) -> dict[int, int]:
    """For each place in the text at which a token ends between characters, its position."""
    offsets = encoding.offsets
    following = [*(start for start, _ in offsets[1:]), float("inf")]
    return {end: n for n, (_, end) in enumerate(offsets) if following[n] >= end}


class Renderer:
    """Puts conversations through a chat template."""

    def __init__(self, chat_tokenizer: Any) -> None:
        self._tokenizer = chat_tokenizer
        self.refusal: str | None = None  # the first, of a conversation that was read as plain text

    def __call__(self, passage: Passage) -> Text:
        part = passage.content
        if isinstance(part, Text):
            return part
        try:
            whole = self._rendered(part)
        except InputError as error:  # one odd conversation must not end days of training
            self.refusal = self.refusal or str(error)
            whole = Text(plain_text(part.conversation))
        start, end = (_border(whole.text, n / part.parts) for n in (part.number, part.number + 1))
        is_chat = whole.is_chat and not start
        return Text(whole.text[start:end], is_chat, max(whole.prompt - start, 0))

    def _rendered(self, part: ChatPart) -> Text:
        messages = part.conversation.messages
        tools = part.conversation.tools
        text = rendered(self._tokenizer, messages, tools)
        roles = [message["role"] for message in messages]
        asked = messages[: roles.index("assistant")] if "assistant" in roles else messages
        prompt = rendered(self._tokenizer, asked, tools, to_reply=True) if asked else ""
        return Text(text, True, sum(takewhile(bool, map(eq, text, prompt))))


def _border(text: str, share: float) -> int:
    at = round(share * len(text))
    space = _SPACE.search(text, at, at + _LONGEST_WORD) if at else None
    return space.start() if space else at


def snippet(text: str, encoding: Any, is_wanted: np.ndarray, size: int, lot: float) -> str:
    """Whole words around one of the wanted tokens, which a `lot` between 0 and 1 picks.

    They have nearly `size` tokens, since padding costs as much as text.
    """
    count = len(encoding.ids)
    if not count:
        return text
    found = np.flatnonzero(is_wanted[encoding.ids])
    at = int(found[int(lot * len(found))]) if len(found) else int(lot * count)
    # The places between tokens, and those of them that are also between words.
    places = np.array([0, *(end for _, end in encoding.offsets[:-1]), len(text)])
    is_border = [not 0 < p < len(text) or _SPACE.search(text, p - 1, p + 1) for p in places]
    borders = np.flatnonzero(np.array(is_border, dtype=bool))

    def nearest(wanted: int, least: int, most: int) -> int:
        """A script without spaces has no border nearby."""
        near = borders[(least <= borders) & (borders <= most)]
        return int(near[np.abs(near - wanted).argmin()]) if len(near) else wanted

    wanted = max(min(at - size // 2, count - size), 0)
    start = nearest(wanted, wanted, at)
    wanted = min(start + size, count)
    end = nearest(wanted, max(at + 1, wanted - size // 2), wanted)
    return text[places[start] : places[end]].strip()
