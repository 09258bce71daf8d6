"""Many checks at once: the workers that run them, the groups of their findings, and `lockstep.suite`."""
