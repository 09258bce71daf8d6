"""Recipes for small graphs that optimisers rewrite, and for their near misses. Every module here is loaded."""
