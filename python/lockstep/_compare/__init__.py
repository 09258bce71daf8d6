"""A model against its copy: one that exists, for `diff`, or one in a narrower type, for `precision`."""
