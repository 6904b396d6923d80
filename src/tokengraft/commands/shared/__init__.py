"""Reading and writing that several commands share."""
