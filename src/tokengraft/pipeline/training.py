"""`train`: a language's own BPE tokenizer, made the way a host was."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokengraft.alphabet import BYTE_CHARACTERS, FALLBACK_TOKENS, stages
from tokengraft.corpus.counting import Resources
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.donor.own_tokenizer import grow
from tokengraft.engine import Engine, FrontEnd
from tokengraft.errors import CheckError, InputError
from tokengraft.formats.loading import TOKENIZER, load_tokenizer
from tokengraft.formats.pipelines import bpe, byte_level_settings, spaced_settings
from tokengraft.formats.side_files import SideFiles
from tokengraft.formats.staging import check_folder, staged_folder, write_files
from tokengraft.formats.tokenizer_json import write_tokenizer
from tokengraft.pretokenize import PreTokenizer
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.recipe.paths import expand_all
from tokengraft.recipe.schema import DEFAULT_MEMORY, parse_memory
from tokengraft.results import TrainReport
from tokengraft.split_patterns import O200K
from tokengraft.token_rule import stays_in_word
from tokengraft.vocabulary import Vocabulary
from tokengraft.word_counts import character_weights

_COVERED_SHARE = 0.99995  # of the text; rarer characters are spelled in bytes


def train(
    sources: SourceInput | Sequence[SourceInput],
    output: str | Path,
    *,
    tokens: int = 32_000,
    host: str | Path | None = None,
    characters: bool = False,
    pattern: str | None = None,
    memory: int | str = DEFAULT_MEMORY,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> TrainReport:
    """Train a tokenizer of `tokens` entries with the host's pipeline and special tokens.

    Without a host it is byte-level or, with `characters`, by characters with byte fallback.
    """
    checked, folder, progress = parse_sources(sources), Path(output), progress or Progress()
    if not checked or (host and characters):
        raise InputError("Name a corpus, and either a host to follow or --characters, not both.")
    inputs = expand_all([p for s in checked for p in (*s.files, *s.counts, *s.frequencies)])
    if host:
        loaded = load_tokenizer(host, pattern)
        inputs += loaded.input_paths
        blank, side_files = _blank_like(loaded.vocabulary, loaded.name), loaded.side_files
    else:
        settings = (
            spaced_settings(bpe(byte_fallback=True)) if characters else byte_level_settings([O200K])
        )
        blank, side_files = _blank_like(Vocabulary.build("BPE", settings, []), ""), SideFiles()
    check_folder(folder, inputs)
    if tokens <= len(blank):
        raise InputError(
            f"{tokens:,} tokens leave no room beside {len(blank):,} special and byte tokens. "
            "Raise it."
        )

    reader = CorpusReader(Resources(parse_memory(memory), workers, scheduler), progress)
    counts, front_end = reader.mixture(checked), FrontEnd(blank.settings)
    with progress.stage("learn", tokens) as advance:
        pre_tokens = list(PreTokenizer(front_end).split(counts))
        # A pipeline that cuts nothing leaves it to us to keep words, digits and signs apart.
        fits = stays_in_word if front_end.keeps_together("a", ",") else lambda _: True
        alphabet = _common(character_weights(pre_tokens), blank.alphabet.byte_level)
        trained = grow(blank, alphabet, pre_tokens, tokens, fits, advance)
    if len(trained) < tokens:
        reader.inputs.warnings.append(f"The corpus has enough for only {len(trained):,} tokens.")

    roles = {role: token for role, token in side_files.named_tokens.items() if token in trained.ids}
    config = {role: token for role, token in roles.items() if role.endswith("_token")}
    with staged_folder(folder, inputs) as staged:
        source = write_tokenizer(trained)
        ordinary = {t: i for t, i in trained.ids.items() if i not in trained.reserved}
        if unbuilt := Engine(source, "the trained tokenizer").not_built(ordinary):
            raise CheckError(f"{len(unbuilt):,} trained tokens are dead; please report this.")
        write_files(staged, {TOKENIZER: source, **SideFiles().with_config(**config).for_output()})
    return TrainReport(
        output=folder,
        size=len(trained),
        merges=len(trained.merges),
        byte_level=trained.alphabet.byte_level,
        fingerprint=trained.fingerprint,
        warnings=reader.inputs.warnings,
    )


def _common(weights: dict[str, float], byte_level: bool) -> list[str]:
    """The characters that get a token. A byte-level BPE finds its own."""
    left, chosen = _COVERED_SHARE * sum(weights.values()), [" "]
    for character, weight in weights.items():
        if left > 0:
            chosen.append(character)
        left -= weight
    return [] if byte_level else chosen


def _blank_like(template: Vocabulary, name: str) -> Vocabulary:
    """The template's pipeline, with only its special tokens and those for bytes."""
    alphabet = template.alphabet
    if template.kind != "BPE" or alphabet.continuation or alphabet.word_end:
        raise InputError(
            f"{name} is not a plain BPE, which is all that `train` makes. Name another host."
        )
    specials = [dict(added) for added in template.added_tokens if added.get("special")]
    tokens = [added["content"] for added in specials]
    unknown = template.model.get("unk_token")
    tokens += [unknown] if unknown and unknown not in tokens else []
    tokens += sorted(BYTE_CHARACTERS) if alphabet.byte_level else FALLBACK_TOKENS
    ids = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    settings = {
        **template.settings,
        "added_tokens": [{**added, "id": ids[added["content"]]} for added in specials],
        "post_processor": _renumbered(template.settings.get("post_processor"), ids),
        "padding": None,
        "model": {**template.model, "type": "BPE", "byte_fallback": not alphabet.byte_level},
    }
    if not alphabet.byte_level and not template.model.get("byte_fallback"):
        steps = [{"type": "ByteFallback"}, *stages(settings.get("decoder"))]
        settings["decoder"] = {"type": "Sequence", "decoders": steps}
    return Vocabulary.build("BPE", settings, list(ids))


def _renumbered(value: Any, ids: dict[str, int]) -> Any:
    """A post-processor with its special tokens at their new ids."""
    if isinstance(value, list):
        is_named_id = len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], int)
        return (
            [value[0], ids.get(value[0], 0)]
            if is_named_id
            else [_renumbered(v, ids) for v in value]
        )
    if not isinstance(value, dict):
        return value
    if "ids" in value and "tokens" in value:
        return {**value, "ids": [ids.get(token, 0) for token in value["tokens"]]}
    return {key: _renumbered(item, ids) for key, item in value.items()}
