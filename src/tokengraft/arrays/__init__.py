"""Ragged arrays, compiled loops over them, and threads."""
