"""Reads the tasks of a trial from JSON Lines, or a JSON array."""

from typing import Any

from keel_plugin.core.agent_tasks import named
from keel_plugin.core.errors import InputError
from keel_plugin.formats.episodes import MAX_EPISODE
from keel_plugin.formats.jsonl import read_records
from keel_plugin.formats.text_io import Problem, name_of


def read_tasks(source: str) -> list[dict[str, Any]]:
    """Each keeps its own keys for the agent, and gains `task` and `family` if it spells them otherwise."""
    tasks: list[dict[str, Any]] = []
    for record in read_records(source, limit=MAX_EPISODE):
        if isinstance(record, Problem):
            raise record.error()
        line, value = record
        task = value if isinstance(value, dict) else {}
        task = {name: task[key] for key in task if (name := key.strip().lower()) in ("task", "family")} | task
        try:
            named(task, len(tasks) + 1)
        except InputError as error:
            raise Problem(name_of(source), line, str(error)).error() from None
        tasks.append(task)
    if not tasks:
        raise InputError(f"{name_of(source)} holds no tasks.")
    return tasks
