"""The calls and tokens that each review took. Other jobs are counted under their own name."""

from datetime import datetime

from sqlalchemy import Connection, func, select

from keel_plugin.ledger import days, schema

_table = schema.reviews
_ADD = _table.insert()
JOB_PREFIX = "job:"


def add(
    connection: Connection,
    namespace: str,
    run_id: str,
    at: datetime,
    calls: int,
    input_tokens: int,
    output_tokens: int,
) -> None:
    row = {
        "run_id": run_id,
        "at": at,
        "calls": calls,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
    }
    connection.execute(_ADD, {"namespace": namespace, **row})
    if calls:
        days.add(connection, namespace, at, calls=calls, tokens=input_tokens + output_tokens)


def since(connection: Connection, namespace: str, start: datetime) -> dict[str, int]:
    """Totals from `start` on. `model_reviews` counts the reviews that called a model."""
    is_review = ~_table.c.run_id.startswith(JOB_PREFIX)
    totals = select(
        func.count().filter(is_review).label("reviews"),
        func.count().filter(is_review, _table.c.calls > 0).label("model_reviews"),
        *(func.sum(_table.c[name]).label(name) for name in ("calls", "input_tokens", "output_tokens")),
    )
    row = connection.execute(totals.where(_table.c.namespace == namespace, _table.c.at >= start)).one()
    return {name: int(value or 0) for name, value in row._asdict().items()}


def count_of(connection: Connection, namespace: str, job: str, start: datetime) -> int:
    its = _table.c.namespace == namespace, _table.c.at >= start, _table.c.run_id == job
    return connection.execute(select(func.count()).where(*its)).scalar_one()
