"""`lockstep.convert`, and the checks that follow a conversion."""
