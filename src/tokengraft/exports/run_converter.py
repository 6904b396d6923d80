"""Runs llama.cpp's converter. Usage: PATTERN_NAME SCRIPT ARGUMENT...

The converter recognises a tokenizer's split pattern by the ids of a test text, and stops at one
that surgery has changed. So its method for that gets the pattern's name to fall back on. This is
run in a process of its own, and never imported.
"""

import builtins
import os
import runpy
import sys
from typing import Any


def main() -> None:
    _, pattern_name, *sys.argv = sys.argv
    build_class = builtins.__build_class__

    def build_with_fallback(*arguments: Any, **keywords: Any) -> Any:
        built = build_class(*arguments, **keywords)
        recognise = getattr(built, "__dict__", {}).get("get_vocab_base_pre")
        if recognise and pattern_name:

            def recognise_or_fall_back(*given: Any) -> Any:
                try:
                    return recognise(*given)
                except NotImplementedError:
                    return pattern_name

            built.get_vocab_base_pre = recognise_or_fall_back
        return built

    builtins.__build_class__ = build_with_fallback
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
