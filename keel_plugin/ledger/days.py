"""Each day's totals, kept as reviews commit, so that an overview need not read the runs."""

from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import Connection, Row, select

from keel_plugin.core.checks import Result
from keel_plugin.ledger import schema
from keel_plugin.ledger.engines import insert_for, upsert

_table = schema.days
_COUNTS = ("passed", "failed", "ungraded", "calls", "tokens")
_COLUMNS = {"pass": "passed", "fail": "failed", "unresolved": "ungraded"}


def count_run(
    connection: Connection, namespace: str, at: datetime, before: Result | None, outcome: Result
) -> None:
    """`before` is the outcome that an earlier review of the run gave."""
    if before != outcome:
        add(connection, namespace, at, **{_COLUMNS[outcome]: 1}, **{_COLUMNS[before]: -1} if before else {})


def add(connection: Connection, namespace: str, at: datetime, **counts: int) -> None:
    connection.execute(_adding(connection.dialect.name), _row(namespace, at) | counts)


def set_lines(connection: Connection, namespace: str, at: datetime, lines: int) -> None:
    connection.execute(upsert(connection, _table, "lines"), _row(namespace, at) | {"lines": lines})


def of_namespace(connection: Connection, namespace: str) -> list[Row[Any]]:
    """Oldest first. `day` is an ordinal, and `lines` is None on a day when their number did not change."""
    return list(connection.execute(select(_table).where(_table.c.namespace == namespace).order_by("day")))


def _row(namespace: str, at: datetime) -> dict[str, Any]:
    return {"namespace": namespace, "day": at.toordinal(), **dict.fromkeys(_COUNTS, 0)}


@cache
def _adding(dialect: str) -> Any:
    statement = insert_for(dialect, _table)
    sums = {name: _table.c[name] + statement.excluded[name] for name in _COUNTS}
    return statement.on_conflict_do_update(index_elements=list(_table.primary_key), set_=sums)
