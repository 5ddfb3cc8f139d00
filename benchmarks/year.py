"""A simulated year through the real keel: real ledger, embedder, index and graphs, and no model.

Only the agent is simulated. It passes 65% of the time when its advice holds the finding that its task
would fail with, and 20% otherwise. Families of tasks come and go, and their facts change.

    python -m benchmarks.year [--runs 10000] [--scenario NAME]... [--seed 1]
"""

import argparse
import random
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from benchmarks.cached_embedder import remember_vectors
from keel_plugin import Check, Episode, Keel, Policy
from keel_plugin.memory import namespace_of

WITH_LESSON, WITHOUT = 0.65, 0.20
DAYS, FAMILIES_AT_ONCE = 365, 12
FAMILY_DAYS, FACT_DAYS = (50, 150), 45
GRACE = 3
START = datetime(2026, 1, 1, tzinfo=UTC)

SUBJECTS = (
    "invoice payroll shipment refund warranty inventory tariff lease subscription timesheet expense forecast "
    "campaign survey roster audit licence permit donation grant pension premium dividend royalty"
).split()
JOBS = "summary export reconciliation digest backfill review".split()
TOPICS = "totals headers dates regions currencies labels discounts attachments footnotes signatures".split()
VALUES = (
    "amber birch cobalt dune ember flint garnet harbor indigo juniper kestrel lumen maple nickel onyx".split()
)
SHAPES = (
    "The {topic} of the {name} have to follow the {value} convention",
    "Finance rejected this {name} because its {topic} were not taken from the {value} ledger",
    "Since the migration, {topic} in any {name} need sign-off by the {value} desk",
    "Only the {value} template is accepted for {topic} when a {name} goes out",
)


@dataclass(frozen=True)
class Scenario:
    causes: int = 1
    one_off: float = 0.0
    flaky: float = 0.0


SCENARIOS = {
    "one cause": Scenario(),
    "one-off findings": Scenario(one_off=0.1),
    "flaky checks": Scenario(flaky=0.1),
    "several causes": Scenario(causes=3),
}


@dataclass
class Family:
    name: str
    born: float
    ends: float
    facts: dict[str, tuple[str, str]] = field(default_factory=dict)

    def finding(self, topic: str) -> str:
        shape, value = self.facts[topic]
        return shape.format(topic=topic, name=self.name, value=value)


@dataclass(frozen=True)
class Task:
    """One task and its luck, which are the same in every arm."""

    day: float
    family: str
    family_born: float
    text: str
    finding: str
    facts: dict[str, str]
    luck: float
    one_off: str | None
    flaky: bool

    @property
    def true(self) -> frozenset[str]:
        return frozenset(self.facts.values())


def task_text(family: str, branch: int, topic: str) -> str:
    return f"Prepare the {family} for branch {branch}, and mind the {topic}."


def year(runs: int, scenario: Scenario, seed: int) -> Iterator[Task]:
    chance = random.Random(seed)
    names = [f"{subject} {job}" for subject in SUBJECTS for job in JOBS]
    chance.shuffle(names)

    def founded(day: float, life: float) -> Family:
        topics = chance.sample(TOPICS, scenario.causes)
        facts = {topic: (chance.choice(SHAPES), chance.choice(VALUES)) for topic in topics}
        return Family(names.pop(), day, day + life, facts)

    families = [founded(0, chance.uniform(10, FAMILY_DAYS[1])) for _ in range(FAMILIES_AT_ONCE)]
    for number in range(runs):
        day, place = number * DAYS / runs, chance.randrange(FAMILIES_AT_ONCE)
        if families[place].ends <= day:
            families[place] = founded(day, chance.uniform(*FAMILY_DAYS))
        family = families[place]
        topic = chance.choice(sorted(family.facts))
        if chance.random() < DAYS * FAMILIES_AT_ONCE / runs / FACT_DAYS:
            # Half of the changes alter one word, and half the whole wording.
            shape, value = family.facts[topic]
            shape = shape if chance.random() < 0.5 else chance.choice([s for s in SHAPES if s != shape])
            family.facts[topic] = shape, chance.choice([other for other in VALUES if other != value])
        accident = "Someone left the {} {} locked during {} cleanup".format(
            *chance.sample(VALUES + TOPICS, 3)
        )
        yield Task(
            day=day,
            family=family.name,
            family_born=family.born,
            text=task_text(family.name, chance.randrange(1, 4), topic),
            finding=family.finding(topic),
            facts={topic: family.finding(topic) for topic in family.facts},
            luck=chance.random(),
            one_off=accident if chance.random() < scenario.one_off else None,
            flaky=chance.random() < scenario.flaky,
        )


@dataclass
class Tally:
    runs: int = 0
    passed: int = 0
    lines: int = 0
    stale_lines: int = 0
    most_active: int = 0
    made_false: int = 0
    gone_in_time: int = 0
    late_runs: int = 0
    late_advised: int = 0


class Staleness:
    """Follows each lesson that was being shown when its fact changed, until its family ends."""

    def __init__(self) -> None:
        self.shown: dict[str, set[str]] = {}
        self.cases: list[list[int]] = []
        self.open: dict[tuple[str, str], list[int]] = {}

    def see(self, task: Task, advice: str) -> None:
        shown = self.shown.setdefault(task.family, set())
        for finding in shown - task.true:
            self.cases.append(self.open.setdefault((task.family, finding), [0, 0]))
        shown &= task.true
        shown.update(finding for finding in task.true if finding in advice)
        for (family, finding), case in list(self.open.items()):
            if family == task.family and finding in task.true:
                del self.open[family, finding]
            elif family == task.family:
                # The task that first meets the change counts as the first of the three.
                case[0] += 1
                case[1] = case[0] if finding in advice else case[1]


def simulate(runs: int, scenario: Scenario, seed: int, forgetting: bool) -> Tally:
    now, tally, staleness, last_day = [START], Tally(), Staleness(), 0
    with tempfile.TemporaryDirectory() as folder:
        keel = Keel(folder, policy=Policy(forgetting=forgetting), clock=lambda: now[0])
        for number, task in enumerate(year(runs, scenario, seed)):
            now[0] = START + timedelta(days=task.day)
            if forgetting and int(task.day) > last_day:
                last_day = int(task.day)
                keel.forget()
            advice = keel.recall(task.text, family=task.family, task_id=str(number))
            advised = task.finding in advice.text
            passed = task.luck < (WITH_LESSON if advised else WITHOUT)
            detail = "" if passed else task.one_off or task.finding
            if passed and task.flaky:
                passed, detail = False, "The comparison harness saw rows in an unstable order"
            check = Check(name="accepted", status="pass" if passed else "fail", detail=detail)
            if keel.review(Episode(id=advice.run_id, task=task.text, checks=[check])).events:
                tally.most_active = max(tally.most_active, len(namespace_of(keel).snapshot().active))

            staleness.see(task, advice.text)
            tally.runs += 1
            tally.passed += passed
            tally.lines += len(advice.items)
            tally.stale_lines += sum(
                not any(fact in item.text for fact in task.true) for item in advice.items
            )
            if task.family_born >= DAYS - 30:
                tally.late_runs += 1
                tally.late_advised += advised
        keel.close()
    followed = [last_shown for tasks, last_shown in staleness.cases if tasks > GRACE]
    tally.made_false, tally.gone_in_time = len(followed), sum(last <= GRACE for last in followed)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    parser.add_argument("--forgetting", action="append", choices=("on", "off"))
    given = parser.parse_args()
    remember_vectors()
    print(
        "| Scenario | Forgetting | Passed | Stale advice | False lessons gone within 3 tasks | Most lines "
        "| Right advice in families of the last month |\n|---|---|---|---|---|---|---|"
    )
    for name in given.scenario or SCENARIOS:
        for arm in given.forgetting or ("on", "off"):
            t = simulate(given.runs, SCENARIOS[name], given.seed, arm == "on")
            print(
                f"| {name} | {arm} | {t.passed / t.runs:.1%} | {t.stale_lines / max(1, t.lines):.1%} "
                f"| {t.gone_in_time} of {t.made_false} | {t.most_active} | {t.late_advised} of {t.late_runs} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
