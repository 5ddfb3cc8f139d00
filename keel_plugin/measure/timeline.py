"""Runs, changes and cost over time, in periods of equal length."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import pairwise
from typing import Any

from sqlalchemy import Row

from keel_plugin.core.records import ACTIVE, Record
from keel_plugin.ledger.report_queries import Runs, Spending

MOST_PERIODS = 60
_NAMES = {"pass": "passed", "fail": "failed", "insert": "inserts", "update": "updates", "delete": "deletes"}
_WITHHELD = ("held_out", "paused")


class Activity(Record):
    """What happened in a period. `runs` counts retries too, and `active_lines` is as the period ended."""

    start: date
    days: int
    runs: int = 0
    advised: int = 0
    withheld: int = 0
    passed: int = 0
    failed: int = 0
    inserts: int = 0
    updates: int = 0
    deletes: int = 0
    tokens: int = 0
    active_lines: int = 0

    @property
    def pass_rate(self) -> float | None:
        return self.passed / (self.passed + self.failed) if self.passed or self.failed else None


def timeline(
    runs: Iterable[Runs], decisions: Iterable[Row[Any]], spending: Iterable[Spending], today: date
) -> list[Activity]:
    days: dict[int, Counter[str]] = defaultdict(Counter)
    for day, arm, outcome, count in runs:
        counts = days[day.toordinal()]
        counts.update(runs=count, advised=count * (arm == "shown"), withheld=count * (arm in _WITHHELD))
        if outcome in _NAMES:
            counts[_NAMES[outcome]] += count
    active: dict[str, bool] = {}
    for decision in decisions:
        counts, was_active = days[decision.at.toordinal()], active.get(decision.item_id, False)
        active[decision.item_id] = decision.status in ACTIVE
        counts[_NAMES[decision.operation]] += 1
        counts["active_lines"] += active[decision.item_id] - was_active
    for spent in spending:
        days[spent.day.toordinal()]["tokens"] += spent.input_tokens + spent.output_tokens
    return _periods(days, today)


def of_totals(totals: Iterable[Row[Any]], today: date) -> list[Activity]:
    """From the ledger's daily totals, which count reviewed runs, tokens and lines, and nothing else."""
    days, lines = {}, 0
    for row in totals:
        before, lines = lines, lines if row.lines is None else row.lines
        passed, failed = max(row.passed, 0), max(row.failed, 0)
        runs = passed + failed + max(row.ungraded, 0)
        days[row.day] = Counter(
            runs=runs, passed=passed, failed=failed, tokens=row.tokens, active_lines=lines - before
        )
    return _periods(days, today)


def _periods(days: Mapping[int, Counter[str]], today: date) -> list[Activity]:
    """By day, or by as many weeks as keep it within `MOST_PERIODS`. It runs up to today."""
    if not days:
        return []
    first, last = min(days), max(*days, today.toordinal())
    length = 1
    if last - first >= MOST_PERIODS:
        first -= date.fromordinal(first).weekday()
        length = 7 * ((last - first) // (7 * MOST_PERIODS) + 1)
    periods: list[Counter[str]] = [Counter() for _ in range(first, last + 1, length)]
    for ordinal, counts in days.items():
        periods[(ordinal - first) // length].update(counts)
    for before, counts in pairwise(periods):
        counts["active_lines"] += before["active_lines"]
    return [
        Activity(start=date.fromordinal(first + place * length), days=length, **counts)
        for place, counts in enumerate(periods)
    ]


def total(periods: Sequence[Activity], today: date, active_lines: int) -> Activity:
    start = min(periods[0].start, today) if periods else today
    summed = Activity.model_fields.keys() - {"start", "days", "active_lines"}
    sums = {name: sum(getattr(period, name) for period in periods) for name in summed}
    return Activity(start=start, days=(today - start).days + 1, active_lines=active_lines, **sums)
