"""Characters first: nothing can be learned over a letter that the host spells in bytes."""

from collections.abc import Mapping

from tokengraft.donor.obstacles import pipeline_obstacle
from tokengraft.rechain import Candidate, Graft, Role, rechain
from tokengraft.unicode.token_rule import TokenRule
from tokengraft.vocab import Guard, Vocabulary

# Only a character this common may have a leading fragment that another script shares.
_COMMON_SHARE = 1e-4


def graft_characters(
    vocabulary: Vocabulary, weights: Mapping[str, float], slots: int, rule: TokenRule, guard: Guard
) -> Graft:
    """Give the donor's characters, heaviest first, the tokens that they lack."""
    own = {c.encode(): weight for c, weight in weights.items() if rule.is_own(c)}
    least = _COMMON_SHARE * sum(own.values())
    leads = {c[:n] for c, weight in own.items() if weight >= least for n in range(2, len(c))}
    forms = (b"", b" ") if vocabulary.alphabet.continuation else (b"",)
    candidates = [
        Candidate(form + text, weight * max(len(text) - 1, 1), Role.CHARACTER)
        for text, weight in own.items()
        for form in forms
        # WordPiece cuts before a full stop or a Han character, so those never continue a word.
        if rule.fits_word(text)
        and not (len(forms) > 1 and pipeline_obstacle(form + text, vocabulary))
    ]
    return rechain(vocabulary, candidates, slots, lambda t: t in leads or rule.owns(t), guard)
