"""The errors that keel raises. Each message names the cause and the remedy."""


class KeelError(Exception):
    """The base of every error that a user can cause."""


class InputError(KeelError, ValueError):
    """An argument, a record or a file that keel cannot accept."""


class NotFoundError(KeelError, LookupError):
    """No such item, run or thread."""


class ConflictError(KeelError):
    """Someone else changed the item first."""


class BudgetError(KeelError):
    """The line budget has no room for what a person asked."""


class LedgerError(KeelError):
    """The ledger cannot be opened, read or written."""


class RejectedWriteError(LedgerError):
    """The database refuses this data, so trying again is no use."""


class EmbedderError(KeelError):
    """The embedding model cannot be loaded or used."""


class ModelError(KeelError):
    """The reviewer's chat model cannot be loaded or reached."""
