"""Models in every format: loading them, and the files and messages that they consist of."""
