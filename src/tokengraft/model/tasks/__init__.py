"""What a model answers in its own task, so that two models can be compared by their answers."""
