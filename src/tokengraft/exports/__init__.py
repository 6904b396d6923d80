"""`export`: a tokenizer written for another runtime, and checked in that runtime."""
