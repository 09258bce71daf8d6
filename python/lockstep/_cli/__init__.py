"""The command line: `main`, a module for each command, and under private names what those share."""
