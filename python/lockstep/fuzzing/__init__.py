"""Generates valid models, and checks a runtime on them."""
