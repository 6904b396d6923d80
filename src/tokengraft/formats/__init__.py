"""The only code that knows how tokenizers, checkpoints and outputs lie on disk."""
