"""Making the merges build tokens that a vocabulary holds but never reaches."""

from collections.abc import Callable, Iterable

from tokengraft.rechain.chaining import chain_tokens
from tokengraft.rechain.graft import Candidate, Graft
from tokengraft.vocab import Guard, Vocabulary


def revive(
    vocabulary: Vocabulary,
    tokens: Iterable[int],
    slots: int,
    owns: Callable[[bytes], bool],
    guard: Guard,
) -> Graft:
    """Chain unbuilt tokens: first all that need no bridge, then as many as `slots` can bridge."""
    # Short ones first, since they are the parts of the long ones.
    texts = sorted(filter(None, (vocabulary.texts[token] for token in tokens)), key=len)
    graft = Graft(vocabulary)
    for budget in (0, slots):
        while texts:
            room = budget - len(graft.entries)
            step = chain_tokens(graft.vocabulary, list(map(Candidate, texts)), room, owns, guard)
            if not step.revived:
                break
            graft = graft.then(step)
            done = {vocabulary.texts[token] for token in step.revived}
            texts = [text for text in texts if text not in done]
        if not slots:
            break
    return graft
