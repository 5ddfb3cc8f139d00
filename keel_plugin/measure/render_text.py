"""A report as plain text. The HTML page uses the same phrases."""

import io
from collections.abc import Iterable, Sequence
from datetime import date

from keel_plugin.core.records import Item
from keel_plugin.core.text import clipped, one_line
from keel_plugin.measure.lift import Arm, Lift
from keel_plugin.measure.report_data import ReportData
from keel_plugin.measure.timeline import Activity

_VERDICTS = {
    "helps": "helps",
    "harms": "harms",
    "no_difference": "within 5 points",
    "not_enough_runs": "not enough runs yet",
}
_PERIODS_LISTED, _ITEMS_LISTED = 8, 200


def as_text(report: ReportData) -> str:
    totals = report.totals
    lines = [
        f"Namespace {report.namespace}, {report.at:%Y-%m-%d %H:%M} UTC",
        "",
        headline(report.overall, report.holdout),
    ]
    lines += map(one_line, report.notices)
    if report.families:
        lines += ["", *_lifts("Family", [report.overall, *report.families])]
    if report.groups:
        lines += ["", *_lifts("No family, and like", report.groups)]
    lines += [
        "",
        f"Runs     {totals.runs:,}: {totals.passed:,} passed, {totals.failed:,} failed, "
        f"{totals.advised:,} got advice, {totals.withheld:,} had it withheld",
        f"Memory   {totals.active_lines:,} of {report.line_budget:,} lines active. "
        f"INSERT={totals.inserts}, UPDATE={totals.updates}, DELETE={totals.deletes}",
        f"Cost     {cost(report)}",
    ]
    if report.timeline:
        lines += ["", *_periods(report.timeline[-_PERIODS_LISTED:])]
    if report.items:
        lines += ["", *_departures(report), "", *_items(report)]
    return "\n".join(lines)


def headline(overall: Lift, holdout: float) -> str:
    tasks = overall.with_advice.tasks + overall.without_advice.tasks
    if not tasks and not holdout:
        return (
            "The holdout is off, so keel cannot say whether advice helps. "
            "Set `Policy(holdout=0.1)` to withhold it from one task in ten."
        )
    state = f"The holdout is {holdout * 100:g}%." if holdout else "The holdout is now off."
    if overall.verdict == "not_enough_runs" or overall.lift is None:
        return (
            f"There are not enough runs yet to say whether advice helps overall: {overall.with_advice.tasks:,} "
            f"graded with it and {overall.without_advice.tasks:,} without. {state}"
        )
    claim = "makes little or no difference" if overall.verdict == "no_difference" else overall.verdict
    return (
        f"Overall, advice {claim}: {percent(overall.with_advice.pass_rate)} of tasks pass with it and "
        f"{percent(overall.without_advice.pass_rate)} without, a lift of {points(overall.lift)} points "
        f"({bounds(overall)}). {state}"
    )


def verdict(lift: Lift) -> str:
    return _VERDICTS[lift.verdict] + ", paused" * lift.paused


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.0%}"


def points(lift: float | None) -> str:
    return "-" if lift is None else f"{lift * 100:+z.1f}"


def bounds(lift: Lift) -> str:
    return f"{points(lift.low)} to {points(lift.high)}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def due(report: ReportData, day: date) -> str:
    return "now" if day == report.at.date() else f"as of {day}"


def period_name(period: Activity) -> str:
    return {1: "day", 7: "week"}.get(period.days, f"{period.days // 7} weeks")


def cost(report: ReportData) -> str:
    spent = report.cost
    text = f"{counted(spent.reviews, 'review')}, {counted(spent.calls, 'model call')}"
    if tokens := spent.input_tokens + spent.output_tokens:
        text += f", {spent.input_tokens:,} tokens in and {spent.output_tokens:,} out"
        text += f" ({tokens / spent.reviews:,.0f} a review)"
    return text + (f"; {spent.job_tokens:,} tokens in scheduled jobs" if spent.job_tokens else "")


def _lifts(heading: str, lifts: Iterable[Lift]) -> list[str]:
    def arm(its: Arm) -> str:
        return f"{percent(its.pass_rate)} of {its.tasks:,}" if its.tasks else "-"

    rows = [
        (one.name, arm(one.with_advice), arm(one.without_advice), points(one.lift), bounds(one), verdict(one))
        for one in lifts
    ]
    return _table((heading, "With advice", "Without", "Lift", "Interval", "Verdict"), rows, words=(0, 5))


def _periods(periods: Sequence[Activity]) -> list[str]:
    first = period_name(periods[0]).capitalize() + " from" * (periods[0].days > 1)
    rows = [
        (
            str(one.start),
            f"{one.runs:,}",
            percent(one.pass_rate),
            *(
                f"{count:,}"
                for count in (one.active_lines, one.inserts, one.updates, one.deletes, one.tokens)
            ),
        )
        for one in periods
    ]
    return _table((first, "Runs", "Passed", "Lines", "Inserts", "Updates", "Deletes", "Tokens"), rows)


def _departures(report: ReportData) -> list[str]:
    if not report.forgotten_next:
        return ["Nothing is due to be forgotten in the next 30 days."]
    text = (f"  {one.item_id}  {due(report, one.by)}: {one.reason}" for one in report.forgotten_next)
    return ["Forgotten next, unless used", *text]


def _items(report: ReportData) -> list[str]:
    live = [item for item in report.items if item.status != "retired"]
    lines = ["Items"]
    for item in live[:_ITEMS_LISTED]:
        family = f", {one_line(item.family)}" if item.family else ""
        times = counted(report.times_shown.get(item.id, 0), "time")
        lines += [f"  {item.id}  {item.status}{family}, shown {times}", f"    {one_line(item.text)}"]
        lines += [f"      In a trial {item.trial}."] if item.trial else []
        lines += _evidence(item)
    tried = [item for item in report.items if item.retired_reason in ("harmful", "useless")][-_ITEMS_LISTED:]
    for item in tried:
        lines += [
            f"  {item.id}  retired as {item.retired_reason}: in a trial {item.trial}.",
            f"    {one_line(item.text)}",
        ]
    if unlisted := len(report.items) - len(live[:_ITEMS_LISTED]) - len(tried):
        which = "more" if len(live) > _ITEMS_LISTED else "retired"
        lines.append(f"  Not listed: {unlisted:,} {which}. `keel list --status all` has them all.")
    return lines


def _evidence(item: Item) -> list[str]:
    """The first evidence and the latest."""
    ends = dict.fromkeys([*item.evidence[:1], *item.evidence[-1:]])
    text = (f'{one.at.date()} {one.relation}: "{one.check}" {one.result}. {one.detail}' for one in ends)
    return [f"      {clipped(one_line(line), 160)}" for line in text]


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], words: Sequence[int] = (0,)) -> list[str]:
    """Columns other than `words` hold figures, and are set to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(heading, justify="left" if place in words else "right")
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=1000, color_system=None, force_jupyter=False).print(table)
    return [line.rstrip() for line in text.getvalue().splitlines()]
