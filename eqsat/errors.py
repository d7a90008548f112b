"""Errors that are the input's fault, and so are shown without a traceback."""


class EqsatError(Exception):
    """Something eqsat was given cannot be used. The message says what and where."""


class IllTyped(EqsatError):
    """An op was applied to operands that it does not accept."""


class Unsupported(EqsatError):
    """The input is valid, but the job asked of it is beyond eqsat."""


class DoesNotFit(EqsatError):
    """No program was found within a memory limit."""

    least_peak_bytes: int


class NotOptimizedWarning(UserWarning):
    """``jit`` runs a function as ``jax.jit`` would. The message says why."""
