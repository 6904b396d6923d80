"""From whatever form a corpus came in to counts of its chunks, or a sample of its lines."""
