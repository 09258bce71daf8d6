"""Recipes for models of one operator. Every module here is loaded, unless its name starts with an underscore."""
