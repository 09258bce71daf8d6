"""Offline optimisers. Each rewrites a model, and `lockstep.runtimes.rewriting` runs the copy."""
