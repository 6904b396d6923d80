"""A model's rows for new tokens. Only healing and scoring need torch."""
