"""Recipes: what they may say, and how they are read."""

from tokengraft.recipe.loading import RecipeInput, SourceInput, load_recipe, parse_sources
from tokengraft.recipe.schema import Donor, Evaluation, Healing, Prune, Recipe, Source

__all__ = [
    "Donor",
    "Evaluation",
    "Healing",
    "Prune",
    "Recipe",
    "RecipeInput",
    "Source",
    "SourceInput",
    "load_recipe",
    "parse_sources",
]
