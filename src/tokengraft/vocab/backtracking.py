"""Finding a regular expression that backtracks without end, before any text meets it."""

import time
from functools import cache

from tokenizers import Regex, pre_tokenizers

from tokengraft.vocab.engine import is_panic

_UNITS = (*"aA1 \n.яЯ中\u0301", "a ", "aA", "a1", ". ", "\r\n")
_MOST_OWN_CHARACTERS = 60
_SECONDS = 1.0  # of this thread's own time; real patterns take a few thousandths


@cache
def backtracks_endlessly(pattern: str) -> bool:
    """Try ever longer runs that end in a mismatch, of common characters and the pattern's own."""
    try:
        splitter = pre_tokenizers.Split(Regex(pattern), "isolated")
    except Exception:  # no pattern at all, which the engine says when it loads
        return False
    own = "".join(dict.fromkeys(pattern))[:_MOST_OWN_CHARACTERS]
    deadline = time.thread_time() + _SECONDS
    for length in (16, 32, 64, 128):
        for unit in dict.fromkeys((*_UNITS, *own)):
            try:
                splitter.pre_tokenize_str(f"{unit * length}\0{own}")
            except BaseException as error:
                if not is_panic(error):
                    raise
                return True
            if time.thread_time() > deadline:
                return True
    return False
