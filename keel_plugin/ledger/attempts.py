"""What the holdout asks of the runs table."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import BigInteger, Connection, func, or_, select, tuple_, type_coerce

from keel_plugin.ledger import schema
from keel_plugin.ledger.columns import microseconds
from keel_plugin.ledger.runs import StoredRun

_runs = schema.runs
_ASKED_AT_ONCE = 500


def is_first(connection: Connection, run: StoredRun) -> bool:
    """Whether no attempt at its task came before it. An ungraded turn of its own thread is no attempt."""
    first_id = run.details.turns[0] if run.details.turns else run.id
    earlier = select(_runs.c.id).where(
        _runs.c.namespace == run.namespace,
        _runs.c.task_key == run.task_key,
        _runs.c.id != run.id,
        # Adding 0 keeps SQLite on the index of tasks. It would rather walk every earlier run.
        tuple_(type_coerce(_runs.c.opened_at, BigInteger) + 0, _runs.c.id)
        < (microseconds(run.opened_at), first_id),
    )
    if run.thread_id is not None:
        elsewhere = _runs.c.thread_id.is_distinct_from(run.thread_id)
        earlier = earlier.where(or_(elsewhere, _runs.c.outcome.in_(("pass", "fail"))))
    return connection.execute(earlier.limit(1)).first() is None


def first_held_out(connection: Connection, namespace: str, after: datetime) -> datetime | None:
    """When the first run after that time was held out."""
    its = _runs.c.namespace == namespace, _runs.c.opened_at > after, _runs.c.arm == "held_out"
    first: datetime | None = connection.scalar(select(func.min(_runs.c.opened_at)).where(*its))
    return first


def tasks(connection: Connection, namespace: str, task_keys: Collection[str]) -> dict[str, str]:
    """How each of these tasks was first worded, unless its runs were purged."""
    keys, found = list(task_keys), dict[str, str]()
    rows = select(_runs.c.task_key, _runs.c.task, _runs.c.opened_at).where(_runs.c.namespace == namespace)
    for start in range(0, len(keys), _ASKED_AT_ONCE):
        some = connection.execute(rows.where(_runs.c.task_key.in_(keys[start : start + _ASKED_AT_ONCE])))
        # Sorted here, or SQLite would walk the whole namespace in order of time.
        found |= {row.task_key: row.task for row in sorted(some, key=lambda row: row.opened_at, reverse=True)}
    return found
