"""The errors that Lockstep raises."""


class LockstepError(RuntimeError, ValueError):
    """A bad file, model, input or argument. The message names the thing at fault and the cause."""


class UnsupportedError(LockstepError, NotImplementedError):
    """A model that may well be valid, but needs something that Lockstep lacks."""


class LimitError(LockstepError):
    """A model asks for more than one of `lockstep.limits`, or the system, allows. That is never a runtime's fault."""
