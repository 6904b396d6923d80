"""What the hub tells of a model without sending its weights."""

from tokengraft.errors import InputError
from tokengraft.files import hub_advice
from tokengraft.files.remote import passing_failure, retried
from tokengraft.formats.shard import Tensor


def remote_names(name: str) -> list[str] | None:
    """The repository's files, or None where the hub is out of reach and its cache must do."""
    from huggingface_hub import HfApi

    repository, _, revision = name.partition("@")
    try:
        return retried(lambda: HfApi().list_repo_files(repository, revision=revision or None))
    except Exception as error:  # the client's failures share no base class
        if passing_failure(error):
            raise InputError(hub_advice(name, error)) from None
        return None


def remote_header(name: str, file: str) -> list[Tensor]:
    """Names, types and shapes. Where the tensors start is known only once the file is here."""
    from huggingface_hub import HfApi

    repository, _, revision = name.partition("@")
    parse = HfApi().parse_safetensors_file_metadata
    try:
        header = retried(lambda: parse(repository, file, revision=revision or None))
    except Exception as error:
        raise InputError(
            f"The header of {file} cannot be read. {hub_advice(name, error)}"
        ) from None
    return [
        Tensor(key, file, t.dtype, tuple(t.shape), -1, t.data_offsets[1] - t.data_offsets[0])
        for key, t in header.tensors.items()
    ]
