"""Other projects' test harnesses, under their own names and on top of Lockstep."""
