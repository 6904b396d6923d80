"""From a source of running text to its files."""

from tokengraft.corpus.data_files import DataFile, describe_file
from tokengraft.corpus.hub_datasets import dataset_files
from tokengraft.corpus.objects import spooled
from tokengraft.files import expand_all
from tokengraft.recipe import Source


def data_files(source: Source) -> list[DataFile]:
    if source.texts:
        path = spooled(source)
        return [DataFile(str(path), path.stat().st_size)]
    paths = dataset_files(source) if source.dataset else map(str, expand_all(source.files))
    return [describe_file(path, source) for path in paths]
