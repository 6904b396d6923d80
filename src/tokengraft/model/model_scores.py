"""The models of `compare --models`, scored one after another."""

from collections.abc import Mapping, Sequence

from tokengraft.errors import InputError
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.kinds import model_kind
from tokengraft.progress import Progress
from tokengraft.results import EncoderScore, ModelScore


def score_models(
    checkpoints: Sequence[Checkpoint],
    tokenizers: Sequence[LoadedTokenizer],
    texts: Mapping[str, Sequence[str]],
    lines: int,
    device: str | None,
    bias: float,
    progress: Progress,
) -> tuple[list[ModelScore], list[EncoderScore]]:
    from tokengraft.model.memory import release_memory
    from tokengraft.model.scoring import score_model
    from tokengraft.model.similarity import Vectors, encoder_scores, line_vectors
    from tokengraft.model.torch_loading import pick_device, running

    causal = [each.name for each in checkpoints if model_kind(each) == "causal"]
    if others := causal and [each.name for each in checkpoints if each.name not in causal]:
        raise InputError(
            f"{others[0]} is not a causal language model, and {causal[0]} is. Compare models of "
            "one kind."
        )
    heads, place = {name: content[:lines] for name, content in texts.items()}, pick_device(device)
    scores, encoders, first = list[ModelScore](), list[EncoderScore](), Vectors()
    for preview, tokenizer in zip(checkpoints, tokenizers, strict=True):
        release_memory(place)
        checkpoint = preview.with_weights()
        with (
            progress.stage("score model", len(texts)) as advance,
            running(checkpoint, place),
        ):
            if causal:
                scores += score_model(
                    checkpoint, tokenizer, tokenizers[0], heads, place, bias, advance
                )
                continue
            vectors = line_vectors(checkpoint, tokenizer, heads, place, advance)
        first, lengths = first or vectors, {name: len(content) for name, content in texts.items()}
        encoders += encoder_scores(checkpoint.name, vectors, first, lengths)
    return scores, encoders
