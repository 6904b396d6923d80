"""Recipes: what they may say, and how they are read."""

from tokengraft.recipe.parsing import RecipeInput, SourceInput, load_recipe, parse_sources
from tokengraft.recipe.schema import Donor, Evaluation, Healing, Prune, Recipe
from tokengraft.recipe.source import Source
