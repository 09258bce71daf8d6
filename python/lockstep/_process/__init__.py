"""Child processes: starting one, the messages to it, and pools of them, here or on a Dask cluster."""
