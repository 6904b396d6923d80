"""One public function per command. Reading and writing happen here, around the algorithms."""
