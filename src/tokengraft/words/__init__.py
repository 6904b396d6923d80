"""Text as weighted chunks, which is all that a donor needs of it."""
