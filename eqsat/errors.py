"""Errors that are the input's fault, and so are shown without a traceback."""

import traceback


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


def raised_at(problem: BaseException, file: str, otherwise: int | None = None) -> str:
    """``FILE:LINE``, for the last line of a user's file that led to an exception."""
    frames = traceback.walk_tb(problem.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == file]
    line = lines[-1] if lines else otherwise
    return f"{file}:{line}" if line else file


def cause(problem: BaseException) -> str:
    """An exception in one line. eqsat's own need no class to be understood."""
    if isinstance(problem, EqsatError):
        return str(problem)
    return f"{type(problem).__name__}: {problem}"
