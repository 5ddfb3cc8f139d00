"""Judges an answer by running its query. No finding holds the expected answer."""

import re
import sqlite3

from examples.sql_agent.shop import Rows, run_query
from examples.sql_agent.tasks import Rule, Task
from keel_plugin import Check

_FENCED = re.compile(r"```(?:sql(?:ite)?)?(.*?)(?:```|$)", re.DOTALL | re.IGNORECASE)


def query_in(answer: str) -> str:
    """The first statement of an answer, which may be in a code fence."""
    fenced = _FENCED.search(answer)
    return (fenced[1] if fenced else answer).split(";")[0].strip()


def check_answer(task: Task, answer: str) -> list[Check]:
    query = query_in(answer)
    broken = Check(name=task.rule.name, status="fail", detail=task.rule.finding)
    try:
        rows, followed = run_query(query), _follows(query, task.rule)
    except sqlite3.Error as error:
        failed = Check(name="right_answer", status="fail", detail=f"The query did not run: {error}.")
        mentioned = re.search(rf"\b{task.rule.column}\b", query, re.IGNORECASE)
        return [failed] if mentioned else [broken, failed]
    if not followed:
        # Its answer is wrong as well, but that says nothing new.
        return [broken]
    right = _comparable(rows) == _comparable(run_query(task.reference))
    return [
        Check(name=task.rule.name, status="pass"),
        Check(name="right_answer", status="pass" if right else "fail"),
    ]


def _follows(query: str, rule: Rule) -> bool:
    """Gives all rows each value of the rule's column in turn, and sees whether the query then counts any."""
    nothing = run_query(query, after=f"DELETE FROM {rule.table}")
    for value, counts in run_query(
        f"SELECT DISTINCT quote({rule.column}), {rule.condition} FROM {rule.table}"
    ):
        found = run_query(query, after=f"UPDATE {rule.table} SET {rule.column} = {value}")
        if (found != nothing) != counts:
            return False
    return True


def _comparable(rows: Rows) -> list[str]:
    return sorted(
        repr([round(float(v), 2) if isinstance(v, int | float) else v for v in row]) for row in rows
    )
