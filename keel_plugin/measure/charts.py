"""The geometry of the page's charts, in hundredths of the plot, so that they stretch to any width."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from keel_plugin.measure.timeline import Activity


class Mark(NamedTuple):
    """A bar from `y` down by `height`, or a dot at `y`. `x` is its middle."""

    series: str
    x: float
    y: float
    height: float


class Chart(NamedTuple):
    """`slots` holds each period's tooltip, and `ticks` the labels at the top, the middle and the foot."""

    title: str
    series: list[str]
    ticks: list[str]
    slots: list[str]
    bars: list[Mark]
    dots: list[Mark]


def charts(periods: Sequence[Activity]) -> list[Chart]:
    if not periods:
        return []

    def of(name: str) -> list[int]:
        return [getattr(period, name) for period in periods]

    ungraded = [period.runs - period.passed - period.failed for period in periods]
    drawn = [
        _rates(periods),
        _bars("Active lines", periods, {"lines": of("active_lines")}),
        _bars("Runs", periods, {"passed": of("passed"), "failed": of("failed"), "ungraded": ungraded}),
        _bars("Changes", periods, {name: of(name) for name in ("inserts", "updates", "deletes")}),
    ]
    return drawn + [_bars("Model tokens", periods, {"tokens": of("tokens")})] * any(of("tokens"))


def _rates(periods: Sequence[Activity]) -> Chart:
    dots, slots = [], []
    for place, period in enumerate(periods):
        if period.pass_rate is None:
            slots.append(f"{period.start}: no graded runs")
        else:
            dots.append(Mark("rate", _middle(place, periods), round(100 - 100 * period.pass_rate, 2), 0))
            slots.append(f"{period.start}: {period.passed:,} of {period.passed + period.failed:,} passed")
    return Chart("Pass rate", ["rate"], ["100%", "50%", "0%"], slots, [], dots)


def _bars(title: str, periods: Sequence[Activity], series: Mapping[str, Sequence[int]]) -> Chart:
    stacks = list(zip(*series.values(), strict=True))
    top, bars, slots = _round_top(max(map(sum, stacks))), [], []
    for place, stack in enumerate(stacks):
        y = 100.0
        for name, value in zip(series, stack, strict=True):
            y -= 100 * value / top
            if value:
                bars.append(Mark(name, _middle(place, periods), round(y, 2), round(100 * value / top, 2)))
        told = ", ".join(f"{value:,} {name}" for name, value in zip(series, stack, strict=True))
        slots.append(f"{periods[place].start}: {told}")
    return Chart(title, list(series), [_short(top), _short(top // 2), "0"], slots, bars, [])


def _middle(place: int, periods: Sequence[Activity]) -> float:
    return round(100 * (place + 0.5) / len(periods), 2)


def _round_top(most: int) -> int:
    """A round number that is at least `most`, and whose half is whole."""
    unit: int = 10 ** int(math.log10(max(most, 1)))
    tops = (unit * tenths // 10 for tenths in (10, 12, 16, 20, 30, 40, 50, 60, 80, 100))
    return next(top for top in tops if top >= max(most, 2) and top % 2 == 0)


def _short(number: int) -> str:
    return f"{number / 1e6:g}M" if number >= 1e6 else f"{number / 1e3:g}k" if number >= 1e3 else str(number)
