"""What each technique of `heal` gains: short runs with one at a time turned off.

Usage: python benchmarks/ablation.py [--write] [SECTION ...]

Every run has the same number of tokens, so a technique is not charged for its time. The noise is
what other orders of the text do to the whole method.
"""

import statistics
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from harness import data, publish, run_sections
from models import (
    MINILM,
    SMOL,
    bits_per_byte,
    german_model,
    lines_with_a_pruned_token,
    ukrainian_encoder,
)

import tokengraft
from tokengraft.model.healing import (
    deltas,
    encoder_initialisation,
    encoder_loss,
    output_initialisation,
    own_text,
    run,
    student,
    text,
    trie,
)

SEEDS = (1, 2)
TOKENS = 8000
LINES = 48


def other_seed(seed: int):
    """The same text in another order, and so other batches and other held-out passages."""
    return patch.object(text, "Random", lambda repeat, make=text.Random: make(repeat + 100 * seed))


def setting(owner: object, name: str, value: object):
    return lambda: patch.object(owner, name, value)


def own_text_written_once():
    """The host is the same in every run, and writing is slow."""
    write, written = own_text.Writer.write, {}

    def remembered(writer, kinds, seed):
        key = (*kinds, seed)
        if key not in written:
            written[key] = write(writer, kinds, seed)
        return list(written[key])

    return patch.object(own_text.Writer, "write", remembered)


def regression_fitted_once():
    """And in full, since a limit in seconds would add the machine's noise."""
    fit, fitted = encoder_initialisation.MeaningRegression.fit, {}

    def remembered(regression, network, plan, matrices, _):
        if not fitted:
            fit(regression, network, plan, matrices, lambda: True)
            fitted.update(regression.named_buffers())
        regression.load_state_dict(fitted, strict=False)

    return patch.object(encoder_initialisation.MeaningRegression, "fit", remembered)


def no_piece_network():
    forward = deltas.PieceNetwork.forward

    def silent(*given):
        return tuple(0 * part for part in forward(*given))

    return patch.object(deltas.PieceNetwork, "forward", silent)


def no_split_of_tied_rows():
    """The closed form then sets a whole tied row, and both changes move all of it."""
    make = deltas.Delta.__init__
    stack = ExitStack()
    stack.enter_context(patch.object(deltas.Delta, "__init__", lambda *given: make(*given[:6])))
    whole = setting(
        output_initialisation.Geometry, "seen_by_head", lambda g: torch.eye(len(g.constant))
    )
    stack.enter_context(whole())
    return stack


def no_divergence():
    divergence = student.divergence
    return patch.object(student, "divergence", lambda *given: 0 * divergence(*given))


NETWORK = {"The network over a token's pieces": no_piece_network}
STAYING = {
    "Counting how often a piece stays": setting(
        trie.Trie, "staying", lambda nodes, _: np.append(np.ones(nodes.nowhere), 0)
    ),
}
GERMAN = {
    "The divergence from the host": no_divergence,
    "Next-token loss": setting(student, "_NEXT_TOKEN", 0.0),
    **STAYING,
    "The closed form for output rows": setting(
        run, "closed_form", lambda *given: given[-1].start("output")
    ),
    "Splitting a tied row's directions": no_split_of_tied_rows,
    "The host's own text": setting(own_text, "_NATURAL_SHARE_WITH_LAYERS", 1e-9),
    "Text with pruned tokens": setting(own_text, "_PRUNED_SHARE", 0.0),
    **NETWORK,
}
ENCODER = {
    "The regression from meanings to rows": setting(run, "fit_regression", lambda *_: 0.0),
    "Matching the states between shared ends": setting(encoder_loss, "_STRETCHES", 0.0),
    **NETWORK,
}


def ablate(section: str, techniques: dict, columns: list[str], measure) -> None:
    """`measure` heals a model and returns a figure for each column."""

    def measured(name: str, change) -> list[float]:
        with change:
            figures = measure()
        print(name, figures, flush=True)
        return figures

    whole = [measured("all", ExitStack())]
    whole += [measured(f"seed {seed}", other_seed(seed)) for seed in SEEDS]
    noise = [max(column) - min(column) for column in zip(*whole, strict=True)]
    rows = [
        [
            f"Nothing: the mean of {len(whole)} seeds",
            *(f"{statistics.mean(c):.4f}" for c in zip(*whole, strict=True)),
        ],
        ["The range of those seeds", *(f"±{each / 2:.4f}" for each in noise)],
    ]
    for name, turned_off in techniques.items():
        changes = (a - b for a, b in zip(measured(name, turned_off()), whole[0], strict=True))
        rows.append([name, *(f"{change:+.4f}" for change in changes)])
    publish(section, ["Turned off", *columns], rows)


def ablate_german(scratch: Path, section: str, techniques: dict, layers: bool) -> None:
    embedded, healed = german_model(scratch / "german", SMOL), scratch / section
    texts = {
        name: data(f"eval/{code}.txt").read_text(encoding="utf-8").splitlines()
        for name, code in (("German", "deu"), ("English", "eng"))
    }
    texts["Lines with a pruned token"] = lines_with_a_pruned_token(embedded)

    def measure() -> list[float]:
        tokengraft.heal(
            embedded, data("train/de"), healed, tokens=TOKENS, layers=layers, force=True
        )
        return [bits_per_byte(healed, lines[:LINES]) for lines in texts.values()]

    with own_text_written_once():
        ablate(section, techniques, list(texts), measure)


def german(scratch: Path) -> None:
    ablate_german(scratch, "ablation_german", GERMAN, layers=True)


def rows(scratch: Path) -> None:
    """Without `--layers`, for the techniques that gain nothing with it."""
    ablate_german(scratch, "ablation_rows", STAYING | NETWORK, layers=False)


def encoder(scratch: Path) -> None:
    embedded, healed = ukrainian_encoder(scratch / "encoder"), scratch / "ablated-encoder"
    corpus = {"files": data("train/uk"), "limit": "4MB"}

    def measure() -> list[float]:
        tokengraft.heal(embedded, corpus, healed, tokens=12_000, force=True)
        models = tokengraft.compare(
            [MINILM, healed], text=[data("eval/ukr.txt")], models=True, lines=200
        )
        return [models.encoders[-1].cosine]

    with regression_fitted_once():
        ablate("ablation_encoder", ENCODER, ["Cosine to the host's vector"], measure)


if __name__ == "__main__":
    run_sections({"german": german, "rows": rows, "encoder": encoder})
