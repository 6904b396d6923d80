"""Reads what a recipe names, and turns it into the values that `surgery` takes."""
