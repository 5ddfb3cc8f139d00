"""A throw-away copy of a memory, which an agent can use as it would the real one. It learns nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

from keel_plugin.core.stored_item import Snapshot, StoredItem
from keel_plugin.graphs.context import Namespace, Resources
from keel_plugin.ledger import items, vectors
from keel_plugin.ledger.database import Ledger
from keel_plugin.roles.llm import Models


@contextmanager
def copy_of(space: Namespace, snapshot: Snapshot) -> Iterator[Namespace]:
    """It has no holdout and no paused family, and its budget has room for every draft."""
    with TemporaryDirectory(prefix="keel-trial-") as folder:
        ledger = Ledger(os.fspath(folder))
        resources = Resources(ledger, partial(space.retriever.on, ledger), Models(None), space.now, None)
        resources.shown_in_trial = set()
        policy = snapshot.policy.model_dump(exclude_unset=True)
        policy |= {"holdout": 0, "line_budget": len(snapshot.entries) + 1}
        with space.ledger.read() as source, ledger.write() as connection:
            items.create(connection, space.name)
            head = {"policy": policy, "counters": dict(snapshot.counters), "embedder": snapshot.embedder}
            revision = items.revise(connection, space.name, **head)
            items.store(connection, space.name, revision, list(snapshot.entries.values()))
            vectors.copy(source, connection, space.name)
        try:
            yield Namespace(resources, space.name)
        finally:
            ledger.close()


def show(copy: Namespace, entry: StoredItem, shown: bool) -> None:
    """Makes an item active in the copy, or hides it."""
    present = copy.snapshot().entries.get(entry.id)
    if present is None or present.active != shown or present.text != entry.text:
        with copy.change() as (plan, _):
            plan.amend(
                replace(entry, status=(entry.status if entry.active else "provisional") if shown else "draft")
            )
