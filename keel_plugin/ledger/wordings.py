"""What items have said over their lives, by which an old export is told from another memory's."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import Connection, select

from keel_plugin.ledger import schema

_table = schema.history
_BATCH = 500


def of_items(connection: Connection, namespace: str, ids: Iterable[str]) -> dict[str, set[tuple[str, str]]]:
    """Each status and text that each item has had. An item that is not in the ledger is left out."""
    wanted, found = sorted(set(ids)), defaultdict(set)
    rows = select(_table.c.item_id, _table.c.status, _table.c.text).where(_table.c.namespace == namespace)
    for start in range(0, len(wanted), _BATCH):
        batch = rows.where(_table.c.item_id.in_(wanted[start : start + _BATCH]))
        for item_id, status, text in connection.execute(batch):
            found[item_id].add((status, text))
    return dict(found)
