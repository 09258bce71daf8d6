"""A model's inputs: read from the files that people have, or generated. `gathering` is the way in."""
