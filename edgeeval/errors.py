"""Errors that a user can act on. Each says what is wrong, where, and what to do."""


class EdgeEvalError(Exception):
    """Work that had begun could not be finished."""

    exit_code = 4


class InputError(EdgeEvalError):
    """The command cannot be carried out as given."""

    exit_code = 2


class UnavailableError(InputError):
    """A download that the command needs is refused or out of reach."""


class ResourceError(InputError):
    """This machine has too little disk or memory, or the run folder is in use."""
