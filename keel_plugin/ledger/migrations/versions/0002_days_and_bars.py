"""Adds each day's totals, and bars the return of what a person had retired."""

import json
from collections import Counter, defaultdict
from datetime import date

import sqlalchemy as sa
from alembic import op

from keel_plugin.core.text import fingerprint, normalised

revision = "0002"
down_revision = "0001"

COUNTS = ("passed", "failed", "ungraded", "calls", "tokens")
DAY = f"at / {24 * 60 * 60 * 10**6} + {date(1970, 1, 1).toordinal()}"


def upgrade() -> None:
    days = op.create_table(
        "keel_days",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in COUNTS),
        sa.Column("lines", sa.Integer),
    )
    connection = op.get_bind()
    op.bulk_insert(days, _days(connection))
    if bars := _bars(connection):
        connection.execute(sa.text("INSERT INTO keel_refuted VALUES (:namespace, :finding, :item_id)"), bars)


def _days(connection: sa.Connection) -> list[dict[str, object]]:
    counts: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    runs = f"SELECT namespace, {DAY}, outcome, count(*) FROM keel_runs WHERE outcome IS NOT NULL GROUP BY 1, 2, 3"
    for namespace, day, outcome, number in connection.execute(sa.text(runs)):
        counts[namespace, day][{"pass": "passed", "fail": "failed"}.get(outcome, "ungraded")] += number
    costs = f"SELECT namespace, {DAY}, sum(calls), sum(input_tokens + output_tokens) FROM keel_reviews GROUP BY 1, 2"
    for namespace, day, calls, tokens in connection.execute(sa.text(costs)):
        counts[namespace, day].update(calls=int(calls), tokens=int(tokens))
    active: dict[str, set[str]] = defaultdict(set)
    history = f"SELECT namespace, {DAY}, item_id, status FROM keel_history ORDER BY seq"
    for namespace, day, item_id, status in connection.execute(sa.text(history)):
        ids = active[namespace]
        (ids.add if status in ("provisional", "confirmed") else ids.discard)(item_id)
        counts[namespace, day]["lines"] = len(ids)
    return [
        {
            "namespace": namespace,
            "day": day,
            "lines": its.get("lines"),
            **{name: its[name] for name in COUNTS},
        }
        for (namespace, day), its in counts.items()
    ]


def _bars(connection: sa.Connection) -> list[dict[str, str]]:
    rows = connection.execute(sa.text("SELECT namespace, entry FROM keel_items"))
    entries = [(namespace, json.loads(entry)) for namespace, entry in rows]
    restored = {(namespace, old) for namespace, entry in entries for old in entry.get("predecessors", ())}
    return [
        {"namespace": namespace, "finding": f"draft:{mark}", "item_id": entry["id"]}
        for namespace, entry in entries
        if entry.get("retired_reason") == "manual" and (namespace, entry["id"]) not in restored
        for mark in {*entry.get("findings", ()), fingerprint(normalised(entry.get("do") or entry["text"]))}
    ]
