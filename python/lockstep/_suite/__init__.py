"""`lockstep.suite`: many models on several runtimes."""
