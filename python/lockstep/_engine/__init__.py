"""Runs a model on Lockstep's own engine, with the operators that are written in Python."""
