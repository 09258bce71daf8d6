"""What every part needs: text, arrays, and the one way to write a file."""

VERSION = "0.1.0"
