"""Fits the curator's model, and adopts it only while it beats the fixed rules on history that it did not see."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np

from keel_plugin.core.records import Record
from keel_plugin.graphs.context import Namespace
from keel_plugin.ledger import curator as stored_curator
from keel_plugin.ledger import items
from keel_plugin.rules.curator import Model, line_key
from keel_plugin.services.curator.samples import History, Sample, Worth

LINES_TO_FIT, LINES_TO_TEST = 30, 15
MOST_RUNS = 20_000

_SHARE_TO_FIT = 2 / 3
# In standard errors. The test is repeated each week, and a model in use need only stay ahead.
_LEAD_TO_ADOPT, _LEAD_TO_KEEP = 2.0, 0.0
_PENALTY, _WORD_SCALE = 30.0, 3.0


class Training(Record):
    """What a training did. `str()` says it in words.

    Attributes:
        lines: The different lines whose later worth is known, and `missing` how many more are needed.
        curator: From -1 to 1, how well the model ordered the latest third of the history by worth.
        rules: The same for the fixed rules.
    """

    outcome: Literal["adopted", "kept", "declined", "dropped", "too_little_history"]
    lines: int
    missing: int = 0
    curator: float | None = None
    rules: float | None = None
    dry_run: bool = False

    @property
    def adopted(self) -> bool:
        return self.outcome in ("adopted", "kept")

    def __str__(self) -> str:
        if self.missing:
            return (
                f"There is too little history: the later worth of {self.lines} lines is known, and about "
                f"{self.missing} more are needed. A line counts once it has had a trial, or been shown to a "
                "graded run. The fixed rules decide."
            )
        decided = {
            "adopted": "It is adopted, and ranks what the budget admits, keeps and evicts.",
            "kept": "It is still ahead, so it stays in use.",
            "declined": "That is no clear lead, so the fixed rules decide.",
            "dropped": "It is no longer ahead, so it is dropped, and the fixed rules decide.",
        }[self.outcome]
        scores = f"on the latest history it scores {self.curator:+.2f}, and the fixed rules {self.rules:+.2f}"
        return f"Trained on {self.lines:,} lines: {scores}. {decided}{' That was a dry run.' * self.dry_run}"


class _Known(NamedTuple):
    sample: Sample
    worth: Worth


def train(space: Namespace, *, dry_run: bool = False) -> Training:
    snapshot, now = space.snapshot(), space.now()
    with space.ledger.consistent_read() as connection:
        in_use = stored_curator.load(connection, space.name) is not None
        entries = {entry.id: entry for entry in items.archive(connection, space.name)} | dict(
            snapshot.entries
        )
        history = History(stored_curator.past_runs(connection, space.name, MOST_RUNS), entries)
        samples = history.samples(stored_curator.changes(connection, space.name))
    known = _known(history, samples, len(history.runs))
    split = int(len(known) * _SHARE_TO_FIT)
    later = known[split:]
    # The earlier samples' worth is taken again, from nothing that happened after the split.
    earlier = _known(history, [each.sample for each in known[:split]], later[0].sample.place) if later else []
    lines, model = _lines(known), None
    if missing := max(LINES_TO_FIT - _lines(earlier), 0) + max(LINES_TO_TEST - _lines(later), 0):
        result = Training(outcome="too_little_history", lines=lines, missing=missing, dry_run=dry_run)
    else:
        tested = _fit(earlier, now)
        by_model, by_rules, lead = _compare([tested.worth(each.sample.features) for each in later], later)
        is_ahead = by_model > 0 and lead > (_LEAD_TO_KEEP if in_use else _LEAD_TO_ADOPT)
        model = _fit(known, now) if is_ahead else None
        result = Training(
            outcome=("kept" if in_use else "adopted") if is_ahead else "dropped" if in_use else "declined",
            lines=lines,
            curator=round(by_model, 3),
            rules=round(by_rules, 3),
            dry_run=dry_run,
        )
    if not dry_run and (model or in_use):
        with space.change() as (plan, connection):
            # What was purged meanwhile must leave no trace in the weights.
            stored_curator.save(
                connection, space.name, model if plan.snapshot.epoch == snapshot.epoch else None
            )
    return result


def run_scheduled(space: Namespace) -> str | None:
    if not space.snapshot().policy.train_curator:
        return None
    result = train(space)
    return None if result.missing else str(result)


def _known(history: History, samples: Sequence[Sample], end: int) -> list[_Known]:
    return [_Known(sample, worth) for sample in samples if (worth := history.worth(sample, end))]


def _lines(known: Sequence[_Known]) -> int:
    return len({line_key(each.sample.entry) for each in known})


def _fit(known: Sequence[_Known], now: datetime) -> Model:
    """Ridge regression. Words keep one scale, so that a rare one is not magnified."""
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    vectorizer = DictVectorizer()
    rows = vectorizer.fit_transform([each.sample.features for each in known])
    names = vectorizer.feature_names_
    spread = StandardScaler(with_mean=False).fit(rows).scale_
    scale = np.where([name.startswith("word=") for name in names], _WORD_SCALE, 1 / spread)
    values, weights = np.array([each.worth for each in known]).T
    # One line's samples overlap, so together they count for little more than one.
    samples_of: dict[str, int] = defaultdict(int)
    for each in known:
        samples_of[line_key(each.sample.entry)] += 1
    weights /= np.sqrt([samples_of[line_key(each.sample.entry)] for each in known])
    ridge = Ridge(alpha=_PENALTY).fit(rows.multiply(scale).tocsr(), values, sample_weight=weights)
    fitted = dict(zip(names, np.round(ridge.coef_ * scale, 6).tolist(), strict=True))
    return Model(trained_at=now, intercept=float(ridge.intercept_), weights=fitted)


def _compare(predicted: Sequence[float], known: Sequence[_Known]) -> tuple[float, float, float]:
    """Each order's correlation with worth, and the model's lead in standard errors, taking each line as one draw."""
    values, weights = np.array([each.worth for each in known]).T

    def standardised(column: Sequence[float]) -> np.ndarray:
        centred = np.asarray(column) - np.average(column, weights=weights)
        spread = np.sqrt(np.average(centred**2, weights=weights))
        return np.asarray(centred / spread if spread > 1e-9 else centred * 0)

    shares = weights * standardised(values) / weights.sum()
    by_model = shares * standardised(_ranks(predicted))
    by_rules = shares * standardised(_ranks([each.sample.by_rules for each in known]))
    _, line_of = np.unique([line_key(each.sample.entry) for each in known], return_inverse=True)
    leads = np.bincount(line_of, by_model - by_rules)
    error = leads.std(ddof=1) * np.sqrt(len(leads))
    return float(by_model.sum()), float(by_rules.sum()), float(leads.sum() / max(error, 1e-9))


def _ranks(keys: Sequence[float] | Sequence[tuple[int, ...]]) -> list[float]:
    """Equal keys share their mean rank."""
    _, inverse, counts = np.unique(np.array(keys), axis=0, return_inverse=True, return_counts=True)
    return list((np.cumsum(counts) - counts / 2)[inverse.ravel()])
