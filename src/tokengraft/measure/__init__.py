"""What text costs under a tokenizer."""
