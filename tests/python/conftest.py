from hypothesis.internal.conjecture import providers

# Hypothesis also draws the constants that it finds in whichever local modules are loaded. Then a seeded test's examples
# would depend on the other tests in its process, and on every edit. It has no setting for this.
if hasattr(providers, "_get_local_constants"):
    providers._get_local_constants = lambda: providers._local_constants
