"""One module for each runtime. Each imports its runtime, so it is itself imported only once chosen."""
