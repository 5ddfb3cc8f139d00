"""The simulated year with lessons of mixed worth, under a tight budget.

Each check has three causes. Of their lessons, four in ten help as in `benchmarks.year`, half change nothing, and
one in ten costs every task that is shown it 30 points, down to none. Nothing in a lesson's words tells which.

    python -m benchmarks.mixed_year [--runs 3000] [--seeds 1 2 3 4 5] [--arm NAME]... [--processes 2]
"""

import argparse
import random
import tempfile
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from statistics import mean

from benchmarks.cached_embedder import remember_vectors
from benchmarks.year import START, WITH_LESSON, WITHOUT, Scenario, Task, task_text, year
from keel_plugin import Check, Episode, Item, Keel, Policy

ARMS = ("no forgetting", "rules", "curator", "trials", "ceiling")
LINE_BUDGET, HARM = 20, 0.30
WORTHS = ["helps"] * 4 + ["useless"] * 5 + ["harms"]
TRIAL_TASKS_A_CAUSE, RECENT_DAYS = 60, 14


@dataclass(frozen=True)
class TrialTask:
    task: str
    family: str
    finding: str


class World:
    """The simulated agent. keel sees only its checks."""

    def __init__(self, seed: int) -> None:
        self.seed, self.luck = seed, random.Random(f"trials {seed}")
        self.harmful: set[str] = set()
        self.latest: dict[str, Task] = {}

    def worth(self, finding: str) -> str:
        return random.Random(f"{self.seed} {finding}").choice(WORTHS)

    def meet(self, task: Task) -> None:
        self.latest[task.family] = task
        self.harmful |= {finding for finding in task.true if self.worth(finding) == "harms"}

    def chance(self, finding: str, lines: Iterable[str]) -> float:
        advice = "\n".join(lines)
        helped = finding in advice and self.worth(finding) == "helps"
        return (WITH_LESSON if helped else WITHOUT) - HARM * any(line in advice for line in self.harmful)

    def trial_tasks(self, day: float) -> list[TrialTask]:
        """New tasks of the families that have had work lately."""
        return [
            TrialTask(task_text(task.family, branch, topic), task.family, finding)
            for task in self.latest.values()
            if day - task.day < RECENT_DAYS
            for topic, finding in task.facts.items()
            for branch in range(10, 10 + TRIAL_TASKS_A_CAUSE)
        ]

    def attempt(self, task: TrialTask, keel: Keel) -> bool:
        """Each run has its own luck, so a pair shares none."""
        return self.luck.random() < self.chance(
            task.finding, _lines(keel.recall(task.task, family=task.family).items)
        )


def simulate(runs: int, arm: str, seed: int) -> Counter[str]:
    world, now, counts, last_day = World(seed), [START], Counter[str](), 0
    policy = Policy(
        line_budget=LINE_BUDGET, forgetting=arm != "no forgetting", train_curator=arm == "curator"
    )
    with tempfile.TemporaryDirectory() as folder, Keel(folder, policy=policy, clock=lambda: now[0]) as keel:
        for number, task in enumerate(year(runs, Scenario(causes=3), seed)):
            now[0] = START + timedelta(days=task.day)
            world.meet(task)
            if arm == "ceiling":
                counts["passed"] += task.luck < (
                    WITH_LESSON if world.worth(task.finding) == "helps" else WITHOUT
                )
                continue
            if policy.forgetting and int(task.day) > last_day:
                is_new_week, last_day = int(task.day) // 7 > last_day // 7, int(task.day)
                keel.forget()
                if is_new_week and arm == "curator":
                    counts["weeks in use"] += keel.train().adopted
                if is_new_week and arm == "trials":
                    counts["trial runs"] += keel.trial(world.attempt, world.trial_tasks(task.day)).runs
            advice = keel.recall(task.text, family=task.family, task_id=str(number))
            passed = task.luck < world.chance(task.finding, _lines(advice.items))
            check = Check(name="accepted", status=passed, detail="" if passed else task.finding)
            keel.review(Episode(id=advice.run_id, task=task.text, checks=[check]))
            counts["passed"] += passed
    return counts


def _lines(items: Iterable[Item]) -> list[str]:
    return [item.text for item in items]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=3000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--arm", action="append", choices=ARMS)
    parser.add_argument("--processes", type=int, default=2)
    given = parser.parse_args()
    print(f"| Memory | {' | '.join(f'Seed {seed}' for seed in given.seeds)} | Mean | |")
    with ProcessPoolExecutor(given.processes, initializer=remember_vectors) as pool:
        arms = {arm: pool.map(partial(simulate, given.runs, arm), given.seeds) for arm in given.arm or ARMS}
        for arm, results in arms.items():
            years = list(results)
            rates = [counts["passed"] / given.runs for counts in years]
            others = {name: [counts[name] for counts in years] for name in years[0] if name != "passed"}
            print(
                f"| {arm} | {' | '.join(f'{rate:.1%}' for rate in [*rates, mean(rates)])} | {others or ''} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
