"""Reads values from the files that people have. `lockstep.inputs` is the way in."""
