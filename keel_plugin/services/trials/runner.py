"""Tries lines one at a time. Each verdict is in force for the next, so two lines that say the same do not both go."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from keel_plugin.core.agent_tasks import result_of
from keel_plugin.core.checks import Result
from keel_plugin.core.errors import InputError
from keel_plugin.core.plan import Plan
from keel_plugin.core.records import Item, TrialResult
from keel_plugin.core.stored_item import StoredItem
from keel_plugin.graphs.context import Namespace
from keel_plugin.rules import trials
from keel_plugin.services.decisions import update_files
from keel_plugin.services.items import find
from keel_plugin.services.recall import recall
from keel_plugin.services.trials import copies, pairs
from keel_plugin.services.trials.pairs import Pairs
from keel_plugin.services.trials.results import Trial, TriedLine
from keel_plugin.services.trials.tasks import Task, Tasks

log = logging.getLogger("keel_plugin.trial")

# The tasks come nearest first, so after this many in a row that would not be shown a line, few others would.
_MISSES_TO_STOP = 50
_UNSHOWN_TO_STOP = 3

Agent = Callable[[Any, Any], object]
Open = Callable[[Namespace], AbstractContextManager[object]]
"""Gives the `Keel` for a copy of the memory."""


@dataclass(frozen=True)
class Options:
    """`on_pair` is told each line's id and result so far."""

    items: Iterable[str | Item] | None = None
    max_runs: int | None = None
    dry_run: bool = False
    restart: bool = False
    on_pair: Callable[[str, TrialResult], object] = lambda *_: None


@dataclass(frozen=True)
class _Arm:
    space: Namespace
    keel: object

    def would_show(self, entry: StoredItem, task: Task) -> bool:
        advice = recall(self.space, task.text, family=task.family, peek=True)
        return any(item.id == entry.id for item in advice.items)

    def run(self, agent: Agent, task: Task) -> tuple[Result, set[str]]:
        """The result, and the items that the agent was really shown."""
        shown = self.space.resources.shown_in_trial = set()
        return result_of(agent(task.given, self.keel)), shown


def trial(
    space: Namespace, open_keel: Open, agent: Agent, tasks: Iterable[object], options: Options
) -> Trial:
    if not callable(agent):
        raise InputError("`agent` must be a function of a task and a `Keel`, as for `evaluate`.")
    if options.max_runs is not None and (type(options.max_runs) is not int or options.max_runs < 0):
        raise InputError(f"`max_runs` must be a whole number, 0 or more, not {options.max_runs!r:.40}.")
    if not (listed := Tasks(space, list(tasks))).all:
        raise InputError("A trial needs at least one task.")
    entries = _chosen(space, options.items)
    with ExitStack() as stack:
        runner = _Runner(space, agent, listed, options, lambda: stack.enter_context(_arms(space, open_keel)))
        lines = [line for entry in entries if (line := runner.try_line(entry))]
    return Trial(lines=lines, runs=runner.runs, finished=not runner.cut_short, dry_run=options.dry_run)


def _chosen(space: Namespace, items: Iterable[str | Item] | None) -> list[StoredItem]:
    if items is None:
        live = [entry for entry in space.snapshot().entries.values() if entry.status != "contradicted"]
        # Of two lines that help alike, the first to be tried is found useless. That must not be a person's.
        return sorted(
            live, key=lambda entry: (not entry.active, entry.is_chosen, entry.is_proven, -entry.number)
        )
    space.adopt_policy()
    ids = [
        item.id if isinstance(item, Item) else item for item in ([items] if isinstance(items, str) else items)
    ]
    with space.ledger.read() as connection:
        entries = {entry.id: entry for entry in (find(connection, space, item_id) for item_id in ids)}
    for entry in entries.values():
        if entry.status in ("retired", "contradicted") and entry.retired_reason not in ("harmful", "useless"):
            raise InputError(f"{entry.id} is {entry.status}, so it cannot be tried. Restore it first.")
    return list(entries.values())


@contextmanager
def _arms(space: Namespace, open_keel: Open) -> Iterator[tuple[_Arm, _Arm]]:
    snapshot = space.snapshot()
    with ExitStack() as stack:
        both = [stack.enter_context(copies.copy_of(space, snapshot)) for _ in range(2)]
        first, second = (_Arm(copy, stack.enter_context(open_keel(copy))) for copy in both)
        yield first, second


class _Runner:
    """The two copies of the memory are made when the first line needs them."""

    def __init__(
        self,
        space: Namespace,
        agent: Agent,
        tasks: Tasks,
        options: Options,
        open_arms: Callable[[], Sequence[_Arm]],
    ) -> None:
        self.space, self.agent, self.tasks, self.options = space, agent, tasks, options
        self.runs, self.cut_short = 0, False
        self._open_arms = open_arms
        self._arms: Sequence[_Arm] = ()
        self._settled: list[StoredItem] = []

    def try_line(self, chosen: StoredItem) -> TriedLine | None:
        """None for a line that the trial did not reach, or that has gone since it began."""
        entry, enough = self.space.snapshot().entries.get(chosen.id), self.space.snapshot().policy.trial_pairs
        if entry is None or entry.status == "contradicted":
            if chosen.status != "retired" or chosen.trial is None:
                return None
            return self._line(chosen, chosen.trial, pairs.load(self.space, chosen), "It was retired.")
        done = Pairs(self.space.now()) if self.options.restart else pairs.load(self.space, entry)
        why_unclear = (
            self._run_pairs(entry, done, enough) if done.result(enough).verdict == "undecided" else ""
        )
        result = done.result(enough)
        if self.cut_short and not result.pairs:
            return None
        after = self._settle(entry, result) if result.pairs else entry
        self._settled.append(after)
        line = self._line(
            entry, result, done, why_unclear or _outcome(entry, after, result, self.options.dry_run)
        )
        log.info("%s", line)
        return line

    def _run_pairs(self, entry: StoredItem, done: Pairs, enough: int) -> str:
        """Returns why the answer is not clear, or ""."""
        misses = unshown = 0
        tasks = [] if self.cut_short else self.tasks.for_line(self.space.snapshot(), entry)
        for task in (task for task in tasks if task.key not in done.changes):
            if len(done.changes) >= trials.MOST_PAIRS * enough:
                return "Any effect is too small to tell."
            if self.options.max_runs is not None and self.runs + 2 > self.options.max_runs:
                self.cut_short = True
            if self.cut_short or misses == _MISSES_TO_STOP:
                break
            with_it, without = self._arms_for(entry)
            misses = 0 if with_it.would_show(entry, task) else misses + 1
            if misses:
                continue
            # The order takes turns, in case a task's second run is easier.
            order = (with_it, without) if len(done.changes) % 2 == 0 else (without, with_it)
            ran = {id(arm): arm.run(self.agent, task) for arm in order}
            (result, shown), (other, _) = ran[id(with_it)], ran[id(without)]
            self.runs += 2
            unshown = 0 if entry.id in shown else unshown + 1
            if unshown == _UNSHOWN_TO_STOP:
                return "The agent was not shown it. Does it recall from the `Keel` that it is given?"
            if unshown:
                continue
            is_graded = "unresolved" not in (result, other)
            done.changes[task.key] = (result == "pass") - (other == "pass") if is_graded else None
            done.at = self.space.now()
            if not self.options.dry_run:
                pairs.save(self.space, entry, done)
            so_far = done.result(enough)
            log.info("%s: %s", entry.id, so_far)
            self.options.on_pair(entry.id, so_far)
            if so_far.verdict != "undecided":
                return ""
        if self.cut_short:
            return "The limit on runs came first."
        return "It needs more tasks that would be shown it, and did not teach it."

    def _arms_for(self, entry: StoredItem) -> Sequence[_Arm]:
        if not self._arms:
            self._arms = self._open_arms()
            for arm in self._arms:  # An agent waits only so long for its first advice.
                arm.space.retriever.warm(arm.space.snapshot(), index=False)
        for arm, shown in zip(self._arms, (True, False), strict=True):
            for earlier in self._settled:
                copies.show(arm.space, earlier, earlier.active)
            copies.show(arm.space, entry, shown)
        self._settled = []
        return self._arms

    def _settle(self, entry: StoredItem, result: TrialResult) -> StoredItem:
        if self.options.dry_run:
            return trials.settle(Plan(self.space.snapshot(), self.space.now()), entry, result)
        with self.space.change() as (plan, _):
            # A person or a review may have changed it meanwhile.
            present = plan.entries.get(entry.id)
            if present and present.text == entry.text and present.status != "contradicted":
                trials.settle(plan, present, result)
        update_files(self.space, plan)
        return plan.changed.get(entry.id, present or entry)

    def _line(self, entry: StoredItem, result: TrialResult, done: Pairs, outcome: str) -> TriedLine:
        gained, lost = (
            [t.text for t in self.tasks.all if done.changes.get(t.key) == change] for change in (1, -1)
        )
        counts = result.model_dump(exclude={"at"})
        return TriedLine(
            item_id=entry.id, text=entry.text, gained_tasks=gained, lost_tasks=lost, outcome=outcome, **counts
        )


def _outcome(before: StoredItem, after: StoredItem, result: TrialResult, dry_run: bool) -> str:
    was = "would be" if dry_run else "was"
    if after.status == "retired":
        return f"It {was} retired."
    if result.verdict != "helps":
        return "It is pinned, so it stays." if after.pinned else "It changed during the trial, so it stays."
    if after.status == "draft":
        return "It waits for approval."
    return "It is kept." if before.active else f"It {was} made active."
