"""One module per public function. Each reads its inputs, calls the lower layers, and writes."""
