"""Language codes, and the languages that `wordfreq` has a list for."""

from dataclasses import dataclass
from difflib import get_close_matches

from tokengraft.errors import InputError
from tokengraft.unicode.language_samples import language_name
from tokengraft.unicode.scripts import resolve_script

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


TRADITIONAL_CHINESE = "Traditional Chinese"
# What the estimate of costs has a word list for. That of Traditional Chinese is converted.
ESTIMATED = {**LANGUAGES, "zh-Hant": TRADITIONAL_CHINESE}


@dataclass(frozen=True)
class WrittenLanguage:
    """A language in one script. It is the same for pl, pol and pol_Latn."""

    language: str
    script: str  # an ISO 15924 code

    @property
    def scripts(self) -> tuple[str, ...]:
        return resolve_script(self.script)

    @property
    def name(self) -> str:
        if self == identify(self.language):  # in its usual script
            return LANGUAGES.get(self.language) or self._known_name or self.language
        if (self.language, self.script) == ("zh", "Hant"):
            return TRADITIONAL_CHINESE
        return self._known_name or f"{identify(self.language).name} ({self.scripts[0]})"

    @property
    def _known_name(self) -> str | None:
        return language_name(self.language, self.script)


ENGLISH = WrittenLanguage("en", "Latn")
# Codes of one variety, as FLORES has them, and the code that the language usually goes by.
_USUAL_CODES = {"cmn": "zh", "arb": "ar", "pes": "fa", "lvs": "lv", "zsm": "ms", "no": "nb"}


def identify(code: str) -> WrittenLanguage:
    import langcodes

    tag = langcodes.Language.get(code) if langcodes.tag_is_valid(code) else None
    if tag is None or not tag.language:
        raise _not_a_code(code)
    tag = tag.update_dict({"language": _USUAL_CODES.get(tag.language, tag.language)})
    return WrittenLanguage(tag.language or "", tag.maximize().script or "Latn")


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
    raise _not_a_code(given)


def _not_a_code(given: str) -> InputError:
    import langcodes

    by_name = {name.casefold(): code for code, name in LANGUAGES.items()}
    close = get_close_matches(given.casefold(), [*by_name, *LANGUAGES], n=1, cutoff=0.5)
    is_private = given.upper().startswith(("X", "Q", "ZZ", "AA"))
    if len(given) == 2 and not is_private and langcodes.tag_is_valid(f"und-{given}"):  # a country
        close = [langcodes.Language.get(f"und-{given}").maximize().language or ""]
    hint = f" Did you mean '{by_name.get(close[0], close[0])}'?" if close else ""
    return InputError(
        f"'{given[:60]}' is not a language code.{hint} Use codes such as en, uk or sr-Latn."
    )
