"""`lockstep.bench`: the latency of runtimes side by side, and where Lockstep's own engine spends its time."""
