"""Runs a model on the retired framework that it belongs to, in the old Python that this needs.

`run_<format>.py` serves a function that takes the feeds and the model's files, and returns the outputs in order.
With no files it returns none, which shows that the framework has loaded.
"""
