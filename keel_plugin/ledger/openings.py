"""The one write that a recall makes: a new run, and what it was shown."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal

from keel_plugin.ledger import schema, shelves
from keel_plugin.ledger.database import Ledger
from keel_plugin.ledger.engines import upsert
from keel_plugin.rules.entry import Shelf

Arm = Literal["shown", "held_out", "paused", "none"]


@dataclass(frozen=True, slots=True)
class Opening:
    id: str
    task: str
    task_key: str
    thread_id: str | None
    family: str | None
    arm: Arm
    at: datetime


def record(ledger: Ledger, shelf: Shelf, opening: Opening, item_ids: Sequence[str]) -> None:
    """Opens the run. A run that exists, as in a replay, is left as it is and gains the new showings."""
    namespace, at = shelf.namespace, opening.at
    run = {**asdict(opening), "namespace": namespace, "state": "open", "opened_at": at, "touched_at": at}
    shown = [{"namespace": namespace, "run_id": opening.id, "item_id": item, "at": at} for item in item_ids]
    with ledger.write() as connection:
        if not shelf.epoch:
            shelves.create(connection, namespace)
        connection.execute(upsert(connection, schema.runs), run)
        if shown:
            connection.execute(upsert(connection, schema.showings), shown)
