"""Training the new rows: the text, the trainer, the run and its saved state."""
