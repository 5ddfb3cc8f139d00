"""The rules of forgetting that need no model."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import combinations

from keel_plugin.rules.entry import Entry
from keel_plugin.rules.likeness import conflict, standing
from keel_plugin.rules.plan import Plan


def archive_contradicted(plan: Plan) -> None:
    for entry in plan:
        if entry.status == "contradicted":
            plan.retire(entry, "contradicted", "It was contradicted, and has been hidden since.")


def retire_unused(plan: Plan, last_used: Mapping[str, datetime], last_run: datetime | None) -> None:
    """Rules and pins do not age out, nor does a confirmed item while no run could have used it."""
    span = timedelta(days=plan.policy.unused_days)
    idle_namespace = last_run is None or plan.now - last_run >= span
    for entry in plan:
        unused = plan.now - max(entry.used_at, last_used.get(entry.id, entry.used_at))
        lasting = entry.pinned or (entry.kind == "rule" and entry.active)
        if unused >= span and not lasting and not (entry.status == "confirmed" and idle_namespace):
            plan.retire(
                entry, "unused", f"It had no use for {unused.days} days, and the limit is {span.days}."
            )


def retire_ignored(plan: Plan) -> None:
    for entry in plan.active():
        if entry.ignored_streak >= plan.policy.ignored_limit and not entry.pinned:
            plan.retire(entry, "ignored", f"It was shown and ignored {entry.ignored_streak} times in a row.")


def settle_conflicts(plan: Plan, pairs: list[tuple[str, str]]) -> None:
    """Of two active items that conflict, the better supported stays. With equal support both wait."""
    for ids in pairs:
        pair = [entry for entry in map(plan.entries.get, ids) if entry is not None and entry.active]
        if len(pair) < 2:
            continue
        weaker, stronger = sorted(pair, key=_weight)
        if weaker.pinned:
            continue
        if _weight(weaker) < _weight(stronger):
            reason = f"It conflicts with {stronger.id}, which is better supported."
            plan.retire(plan.amend(replace(weaker, status="contradicted")), "contradicted", reason)
            continue
        for entry, other in ((weaker, stronger), (stronger, weaker)):
            waiting = replace(entry, status="draft", hold="conflict", conflicts_with=(other.id,))
            plan.update(waiting, f"It conflicts with {other.id}, and they have equal support. Approve one.")


def conflicting(entries: list[Entry]) -> list[tuple[str, str]]:
    """Pairs whose wording alone shows a conflict."""
    return [(first.id, second.id) for first, second in combinations(entries, 2) if conflict(first, second)]


def _weight(entry: Entry) -> tuple[bool, bool, int, bool]:
    # A person's approval breaks a tie, or approving both would send them back each day.
    return (*standing(entry), entry.vouched)
