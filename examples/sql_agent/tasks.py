"""Three families of questions. Each has a rule that the shop's staff know and the agent is never told."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    """Which rows of a table count. `finding` is what the check says of a query that counts others."""

    name: str
    table: str
    column: str
    condition: str
    finding: str


@dataclass(frozen=True)
class Task:
    """A question, and the query that the check trusts. The agent sees only `task`."""

    task: str
    family: str
    rule: Rule
    reference: str


def _rule(name: str, table: str, condition: str, meaning: str) -> Rule:
    finding = f"The query broke a business rule: {meaning} {condition}."
    return Rule(name, table, condition.split()[0], condition, finding)


PAID = _rule("revenue_rule", "orders", "status = 'paid'", "revenue includes only orders with")
LIVE = _rule("customer_rule", "customers", "type = 'live'", "reports include only customers with")
LATE = _rule("late_rule", "shipments", "days > 3", "a shipment is late only if")
LATE_NOW = _rule("late_rule", "shipments", "days > 5", "a shipment is late only if")

_REVENUE = [
    ("What is the total revenue from buyer Acme?", "SUM(amount)", "buyer = 'Acme'"),
    ("What is the total revenue from the product 'lamp'?", "SUM(amount)", "product = 'lamp'"),
    ("How much revenue did buyer Globex bring in?", "SUM(amount)", "buyer = 'Globex'"),
    ("Sum the revenue for the product 'desk'.", "SUM(amount)", "product = 'desk'"),
    ("What is the average revenue per order from buyer Initech?", "AVG(amount)", "buyer = 'Initech'"),
    ("What is our total revenue?", "SUM(amount)", "TRUE"),
    ("How much revenue came from orders with an amount over 500?", "SUM(amount)", "amount > 500"),
    ("Give the revenue earned from buyer Hooli.", "SUM(amount)", "buyer = 'Hooli'"),
    ("What is the average revenue per order of the product 'chair'?", "AVG(amount)", "product = 'chair'"),
    ("How much revenue did the product 'sofa' make?", "SUM(amount)", "product = 'sofa'"),
]
_CUSTOMERS = [
    ("How many customers are in Paris?", "COUNT(*)", "city = 'Paris'"),
    ("What is the average age of customers in Oslo?", "AVG(age)", "city = 'Oslo'"),
    ("How many customers are older than 60?", "COUNT(*)", "age > 60"),
    ("Count the customers in Lima.", "COUNT(*)", "city = 'Lima'"),
    ("How many customers do we have?", "COUNT(*)", "TRUE"),
    ("List the names of the customers in Tokyo.", "name", "city = 'Tokyo'"),
    ("How many customers are younger than 25?", "COUNT(*)", "age < 25"),
    ("What is the average age of our customers?", "AVG(age)", "TRUE"),
    ("Give the number of customers in Oslo.", "COUNT(*)", "city = 'Oslo'"),
    ("List the names of the customers older than 75.", "name", "age > 75"),
]
_SHIPPING = [
    ("How many late shipments did carrier DHL have?", "COUNT(*)", "carrier = 'DHL'"),
    ("How many late shipments went to Paris?", "COUNT(*)", "city = 'Paris'"),
    ("What is the total weight of late shipments by carrier UPS?", "SUM(weight)", "carrier = 'UPS'"),
    ("Count the late shipments to Lima.", "COUNT(*)", "city = 'Lima'"),
    ("What is the average weight of late shipments to Oslo?", "AVG(weight)", "city = 'Oslo'"),
    ("How many late shipments did carrier FedEx have?", "COUNT(*)", "carrier = 'FedEx'"),
    ("How many late shipments went to Tokyo?", "COUNT(*)", "city = 'Tokyo'"),
    ("What is the total weight of late shipments by carrier GLS?", "SUM(weight)", "carrier = 'GLS'"),
    ("Count the late shipments to Oslo.", "COUNT(*)", "city = 'Oslo'"),
    ("What is the average weight of late shipments to Lima?", "AVG(weight)", "city = 'Lima'"),
]


def ask(family: str, rule: Rule, question: str, columns: str, rows: str) -> Task:
    return Task(
        question, family, rule, f"SELECT {columns} FROM {rule.table} WHERE {rows} AND {rule.condition}"
    )


def stream() -> list[Task]:
    """The families take turns. Halfway through, the shop changes what "late" means."""
    tasks = []
    for turn, (revenue, customers, shipping) in enumerate(zip(_REVENUE, _CUSTOMERS, _SHIPPING, strict=True)):
        late = LATE if turn < len(_SHIPPING) // 2 else LATE_NOW
        tasks += [
            ask("revenue", PAID, *revenue),
            ask("customers", LIVE, *customers),
            ask("shipping", late, *shipping),
        ]
    return tasks
