"""A tokenizer as a value: its vocabulary, its pipeline and its merge graph."""
