"""Lets objects that hold threads, locks or connections survive `os.fork()`."""

import os
import weakref


class ForkAware:
    """Override what matters. A child has only the thread that forked, so its locks may be held for good."""

    def __init__(self) -> None:
        _living[id(self)] = self

    def before_fork(self) -> None:
        """Runs in the parent."""

    def after_fork_in_parent(self) -> None:
        """Undoes `before_fork`."""

    def after_fork_in_child(self) -> None:
        """Replaces whatever belongs to the parent."""


_living: weakref.WeakValueDictionary[int, ForkAware] = weakref.WeakValueDictionary()


def _tell_all(event: str) -> None:
    for reference in _living.valuerefs():
        if (listener := reference()) is not None:
            getattr(listener, event)()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _tell_all("before_fork"),
        after_in_parent=lambda: _tell_all("after_fork_in_parent"),
        after_in_child=lambda: _tell_all("after_fork_in_child"),
    )
