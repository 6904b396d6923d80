"""Results for people: in the terminal, as a page, as CSV. Tokens stay inert text in all of them."""
