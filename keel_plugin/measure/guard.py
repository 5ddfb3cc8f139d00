"""Stops advice in a family that it measurably harms."""

from datetime import datetime

from sqlalchemy import Connection

from keel_plugin.ledger.runs import StoredRun
from keel_plugin.rules.entry import Shelf


def observe(connection: Connection, shelf: Shelf, run: StoredRun, now: datetime) -> None:
    """Called inside each review's transaction, with the namespace locked and `run.outcome` set."""
