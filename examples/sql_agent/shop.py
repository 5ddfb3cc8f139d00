"""The shop's SQLite database, filled with made-up rows that are the same on every machine."""

import random
import sqlite3
from contextlib import closing
from functools import cache

SCHEMA = """\
CREATE TABLE orders(id, buyer, product, amount, status);
CREATE TABLE customers(id, name, city, age, type);
CREATE TABLE shipments(id, carrier, city, weight, days);"""

BUYERS = ("Acme", "Globex", "Initech", "Hooli", "Umbrella", "Wonka")
PRODUCTS = ("lamp", "desk", "chair", "sofa", "shelf", "rug")
CITIES = ("Paris", "Oslo", "Lima", "Tokyo", "Cairo", "Rome")
CARRIERS = ("DHL", "UPS", "FedEx", "GLS", "DPD", "TNT")
ROWS = 600
MAX_STEPS = 5_000_000

Rows = list[tuple[object, ...]]

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}


def run_query(query: str, *, after: str = "") -> Rows:
    """Runs a model's query, read-only and bounded, on a private copy. `after` first alters that copy."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(_image())
        database.executescript(after)
        database.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
        )
        database.set_progress_handler(lambda: 1, MAX_STEPS)
        return database.execute(query).fetchmany(ROWS + 1)


@cache
def _image() -> bytes:
    chance = random.Random(7)
    pick, between = chance.choice, chance.randint
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SCHEMA)
        for n in range(1, ROWS + 1):
            status, kind = pick(("paid", "paid", "refunded", "cancelled")), pick(("live", "live", "test"))
            rows = {
                "orders": (n, pick(BUYERS), pick(PRODUCTS), between(20, 900), status),
                "customers": (n, f"customer {n}", pick(CITIES), between(18, 80), kind),
                "shipments": (n, pick(CARRIERS), pick(CITIES), between(1, 90), between(1, 9)),
            }
            for table, row in rows.items():
                database.execute(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", row)
        database.commit()
        return database.serialize()
