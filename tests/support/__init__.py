"""What the tests share: made-up text, small real tokenizers, and the outside world."""
