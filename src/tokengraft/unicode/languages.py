"""The languages that `wordfreq` has a list for."""

from difflib import get_close_matches

from tokengraft.errors import InputError

_LISTED = """
ar Arabic, bg Bulgarian, bn Bengali, ca Catalan, cs Czech, da Danish, de German, el Greek,
en English, es Spanish, fa Persian, fi Finnish, fil Filipino, fr French, he Hebrew, hi Hindi,
hu Hungarian, id Indonesian, is Icelandic, it Italian, ja Japanese, ko Korean, lt Lithuanian,
lv Latvian, mk Macedonian, ms Malay, nb Norwegian, nl Dutch, pl Polish, pt Portuguese, ro Romanian,
ru Russian, sh Serbo-Croatian, sk Slovak, sl Slovenian, sv Swedish, ta Tamil, tr Turkish,
uk Ukrainian, ur Urdu, vi Vietnamese, zh Chinese
"""
LANGUAGES = dict(map(str.split, _LISTED.split(",")))
LIST_CODES = {"no": "nb", "sr": "sh", "hr": "sh", "bs": "sh", "tl": "fil", "cmn": "zh"}


def listed_language(given: str) -> str:
    """A language's shortest code, such as uk for ukr, if there is a list for it."""
    import langcodes

    if given in LANGUAGES:
        return given
    code = langcodes.Language.get(given).language if langcodes.tag_is_valid(given) else None
    if code and LIST_CODES.get(code, code) in LANGUAGES:
        return "zh" if code == "cmn" else code
    if code:
        raise InputError(
            f"wordfreq has no list for '{given}'. Name some text in it under prune.care, with a "
            "`max_change_percent`, or under prune.protect_text."
        )
    by_name = {name.casefold(): code for code, name in LANGUAGES.items()}
    close = get_close_matches(given.casefold(), [*by_name, *LANGUAGES], n=1, cutoff=0.5)
    if len(given) == 2 and langcodes.tag_is_valid(f"und-{given}"):  # a country, as UA is
        close = [langcodes.Language.get(f"und-{given}").maximize().language or ""]
    hint = f" Did you mean '{by_name.get(close[0], close[0])}'?" if close else ""
    raise InputError(f"'{given}' is not a language code.{hint} Use codes such as en or uk.")
