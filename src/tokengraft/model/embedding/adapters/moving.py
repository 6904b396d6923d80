"""`embed` on an adapter: the checks, the files and the report."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from tokengraft.errors import InputError
from tokengraft.files import OutputFolder, parse_json, write_files
from tokengraft.formats.changes import Changes
from tokengraft.formats.checkpoint import Checkpoint, open_checkpoint
from tokengraft.formats.loading import LoadedTokenizer, load_tokenizer
from tokengraft.formats.side_files import SideFiles
from tokengraft.model.embedding.adapters.fitting import check_fits
from tokengraft.model.embedding.adapters.reading import (
    Adapter,
    Kind,
    other_base,
    read_adapter,
)
from tokengraft.model.embedding.adapters.writing import AdapterMove
from tokengraft.model.embedding.carrying import AdaptedModel, RowTransfer
from tokengraft.model.embedding.companions import ADAPTER_CONFIG, carry_over, sort_companions
from tokengraft.model.embedding.copying import check_space
from tokengraft.model.embedding.family import for_member, host_tokens
from tokengraft.model.embedding.inventory import renumbered_configs
from tokengraft.model.embedding.planning import has_tokenizer, open_adapted
from tokengraft.model.layout import Role, least_rows
from tokengraft.model.layout.kinds import kind_of
from tokengraft.model.record import read_embedding, short_name, write_embedding
from tokengraft.results import EmbedReport
from tokengraft.vocab import Vocabulary


def embed_adapter(
    checkpoint: Checkpoint,
    tokenizer: LoadedTokenizer,
    changes: Changes,
    model: AdaptedModel | None,
    method: str,
    staged: Path,
    target: OutputFolder,
) -> EmbedReport:
    """`tokenizer` is the adapted one, and `model` its weights if it has any."""
    if read_embedding(checkpoint.folder).get("fingerprint") not in (None, changes.host_fingerprint):
        raise InputError(
            f"{checkpoint.name} is an adapter that has been embedded already. Start from the "
            "original."
        )
    host = host_tokens(tokenizer, changes)
    warnings: list[str] = []
    known = model.layout.tensors if model else []
    adapter = read_adapter(checkpoint, least_rows(host), known)
    has_own_tokens = has_tokenizer(checkpoint)
    if has_own_tokens:
        own = replace(load_tokenizer(checkpoint.folder), name=checkpoint.name)
        files, warnings = for_member(own, tokenizer, changes)
        write_files(staged, files)
        its_tokenizer, its_changes = open_adapted(staged)
        _check_same_new_ids(adapter, changes, its_changes)
        host = own.vocabulary
        tokenizer = its_tokenizer
        changes = its_changes
    if model:
        warnings += _check_base(adapter, model, host, changes, has_own_tokens)
    else:
        warnings.append(
            "The adapted tokenizer came without its model, so the adapter's base could not be "
            f"checked, and {ADAPTER_CONFIG} names none. Load it on a base that `embed` wrote."
        )
    check_space(checkpoint, target.path)

    move = AdapterMove(adapter, host, tokenizer.vocabulary, changes, model, method)
    left_out = _carry_companions(move, staged)
    changed = move.write(staged)
    if model:
        warnings += _resizing_warnings(move, model, has_own_tokens)
    record = {"host_fingerprint": changes.host_fingerprint, "fingerprint": changes.fingerprint}
    write_embedding(
        staged, {**record, "method": method, "changed_ids": sorted(changes.needing_rows)}
    )
    return EmbedReport(
        output=target.path,
        fingerprint=changes.fingerprint,
        method=method,
        rows=len(changes.needing_rows) if any(t.kind != Kind.TOKENS for t in adapter.tables) else 0,
        tensors=changed,
        host_matrix_rows=0,
        matrix_rows=0,
        unknown_rows=0,
        revived_rows=0,
        kept_rows=0,
        untied=False,
        left_out=[name for name in left_out if not (staged / name).exists()],
        model_kind=kind_of(model.checkpoint) if model else None,
        adapter_kinds=adapter.kinds,
        adapter_changed=bool(changed) or _has_other_ids(adapter, staged),
        warnings=warnings,
    )


def _carry_companions(move: AdapterMove, staged: Path) -> list[str]:
    """Such as an embedder's modules. Returns the files that are outdated."""
    checkpoint = move.adapter.checkpoint
    most_rows = max((table.tokens for table in move.adapter.tables), default=0)
    companions = sort_companions(checkpoint, move.host, most_rows)
    configs = renumbered_configs(SideFiles.read(checkpoint.folder).model_configs, move.renumbering)
    checkpoint.fetch(companions.carried)
    carry_over(checkpoint, companions.carried, staged)
    write_files(staged, configs.files)
    return companions.outdated


def _resizing_warnings(move: AdapterMove, model: AdaptedModel, has_own_tokens: bool) -> list[str]:
    """For an adapter that opens only on a resized base."""
    rows = model.layout.rows
    tables = [table for table in move.adapter.tables if table.kind != Kind.TOKENS]
    inputs = [move.rows_of(table) for table in tables if table.stands_for.role == Role.INPUT]
    had_rows = len(move.host) <= (model.host_rows or 0)
    has_lost_rows = has_own_tokens and had_rows and len(move.adapted) > rows
    needed = max(inputs, default=len(move.adapted) if has_lost_rows else rows)
    if needed == rows:
        return []
    return [
        f"The adapter needs {needed:,} rows, and {model.checkpoint.name} has {rows:,}. Call "
        f"resize_token_embeddings({needed}) on that model before you load the adapter."
    ]


def _has_other_ids(adapter: Adapter, staged: Path) -> bool:
    config = parse_json((staged / ADAPTER_CONFIG).read_bytes(), ADAPTER_CONFIG)
    ignored = ("base_model_name_or_path", "revision")
    return any(config[key] != value for key, value in adapter.config.items() if key not in ignored)


def _check_same_new_ids(adapter: Adapter, of_model: Changes, of_adapter: Changes) -> None:
    if of_model.pieces.keys() != of_adapter.pieces.keys():
        raise InputError(
            f"{adapter.checkpoint.name} is an adapter whose own added tokens have ids that the "
            "adapted model gives to new ones. Adapt with the adapter's folder as the host, or "
            "without `size`."
        )


def _check_base(
    adapter: Adapter, model: AdaptedModel, host: Vocabulary, changes: Changes, has_own_tokens: bool
) -> list[str]:
    """Refuses an adapter that cannot give on `model` what it gave on its base. Returns warnings."""
    check_fits(adapter, model.checkpoint)
    name = model.checkpoint.name
    record = model.record
    for table in adapter.tables:
        has_other_rows = table.kind != Kind.TOKENS and table.stands_for.role == Role.INPUT
        has_other_rows &= model.host_rows not in (None, table.tokens)
        if has_other_rows and changes.size and not has_own_tokens:
            reason = f"it has rows for {table.tokens:,} tokens, and no tokenizer that says which"
            raise other_base(adapter, name, reason)
    follows_tying = adapter.config.get("ensure_weight_tying") or Kind.TOKENS.value in adapter.kinds
    if record.get("untied") and follows_tying:
        raise InputError(
            f"{adapter.checkpoint.name} is an adapter that changes a tied head along with the "
            f"embedding, and {name} was untied. Heal the tied host again, or merge the adapter "
            "into its base and embed that."
        )
    base = str(adapter.config.get("base_model_name_or_path") or "")
    if base and any(Path(base).glob("model*.safetensors")):
        _check_local_base(adapter, open_checkpoint(base), model, host)
    if base and short_name(base) != short_name(str(record.get("host_model", base))):
        return [
            f"The adapter was trained on {short_name(base)}, and {name} was made from "
            f"{record['host_model']}. It fits, but gives the same logits only on its own base."
        ]
    return []


def _check_local_base(
    adapter: Adapter, base: Checkpoint, model: AdaptedModel, host: Vocabulary
) -> None:
    """The base that an adapter names is at hand, so its rows can be compared."""
    own = base.tensors.get(model.layout.embedding.name)
    if own is None or read_embedding(base.folder).get("fingerprint") == model.changes.fingerprint:
        return
    carry = RowTransfer(model, base.name, host, model.vocabulary)
    try:
        carry.fit(own.name, partial(own.read_rows, base.folder), own.rows, model.layout.embedding)
    except InputError:
        raise other_base(adapter, model.checkpoint.name, "their embeddings differ") from None
