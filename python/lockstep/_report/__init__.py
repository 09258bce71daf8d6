"""What a check finds, each form that it is shown in, and its reproducers."""
