"""`check` and `replay`, and the judging that the other features share."""
