"""Reads a namespace's runs a page at a time, newest first."""

from typing import NamedTuple

from sqlalchemy import Connection, or_, select

from keel_plugin.ledger import runs, schema
from keel_plugin.ledger.runs import StoredRun

MOST_SEARCHED = 1000

_runs = schema.runs


class Page(NamedTuple):
    """`last` is the run that the next page comes after, or None if there are no more."""

    runs: list[StoredRun]
    last: str | None


def page(connection: Connection, namespace: str, before: StoredRun | None, most: int, outcome: str) -> Page:
    """No index holds the outcome, so its search is bounded. A run that was not reviewed is "unresolved"."""
    rows = select(_runs.c.id, _runs.c.outcome).where(_runs.c.namespace == namespace)
    if before is not None:
        at = before.opened_at
        rows = rows.where(_runs.c.opened_at <= at, or_(_runs.c.opened_at < at, _runs.c.id < before.id))
    searched = MOST_SEARCHED if outcome else most
    found = connection.execute(
        rows.order_by(_runs.c.opened_at.desc(), _runs.c.id.desc()).limit(searched + 1)
    ).all()
    ids = [row.id for row in found[:searched] if outcome in ("", row.outcome or "unresolved")]
    last = ids[most - 1] if len(ids) > most else found[searched - 1].id if len(found) > searched else None
    return Page([run for run_id in ids[:most] if (run := runs.get(connection, namespace, run_id))], last)
