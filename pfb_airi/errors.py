"""Failures that a user can act on, each with its exit code."""


class PfbAiriError(Exception):
    exit_code = 1


class InputError(PfbAiriError, ValueError):
    """An option or an input file cannot be used."""

    exit_code = 2


class DivergenceError(PfbAiriError):
    """The iteration grew without bound."""

    exit_code = 3


class ResourceError(PfbAiriError):
    """The job does not fit in memory or on the disk, or its dask cluster was lost."""

    exit_code = 4


class InterruptError(PfbAiriError):
    """A signal stopped the run; the same command resumes it."""

    exit_code = 143
