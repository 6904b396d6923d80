"""The one description of where a model depends on its vocabulary."""

from tokengraft.model.layout.description import Layout, describe, least_rows
from tokengraft.model.layout.tensors import Role, TokenTensor, is_copy
