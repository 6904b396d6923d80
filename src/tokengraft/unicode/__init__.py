"""Scripts, alphabets, and text that is safe to show."""
