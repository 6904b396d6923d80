"""`repair`: mending a damaged tokenizer without moving any id of its vocabulary."""
