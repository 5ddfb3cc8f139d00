"""The first format. It is spelled out, because `schema.py` moves on and a migration must not."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "keel_namespaces",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("epoch", sa.Text, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("policy", sa.Text, nullable=False),
        sa.Column("counters", sa.Text, nullable=False),
        sa.Column("paused", sa.Text, nullable=False),
        sa.Column("embedder", sa.Text),
    )

    op.create_table(
        "keel_items",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("entry", sa.Text, nullable=False),
    )
    op.create_index("keel_items_by_revision", "keel_items", ["namespace", "revision"])
    op.create_index("keel_items_by_status", "keel_items", ["namespace", "status"])

    op.create_table(
        "keel_vectors",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("item_id", sa.Text, primary_key=True),
        sa.Column("embedder", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("vector", sa.LargeBinary, nullable=False),
    )

    op.create_table(
        "keel_refuted",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("finding", sa.Text, primary_key=True),
        sa.Column("item_id", sa.Text, primary_key=True),
    )

    op.create_table(
        "keel_evidence",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("item_id", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("task_key", sa.Text, nullable=False),
        sa.Column("relation", sa.Text, nullable=False),
        sa.Column("evidence", sa.Text, nullable=False),
    )
    op.create_index("keel_evidence_by_item", "keel_evidence", ["namespace", "item_id", "seq"])
    op.create_index("keel_evidence_by_task", "keel_evidence", ["namespace", "task_key"])

    op.create_table(
        "keel_history",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("item_id", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("operation", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text),
        sa.Column("family", sa.Text),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("seen", sa.Text, nullable=False),
    )
    op.create_index("keel_history_by_item", "keel_history", ["namespace", "item_id", "seq"])
    op.create_index("keel_history_in_order", "keel_history", ["namespace", "seq"])

    op.create_table(
        "keel_runs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("task_key", sa.Text, nullable=False),
        sa.Column("thread_id", sa.Text),
        sa.Column("family", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("arm", sa.Text, nullable=False),
        sa.Column("opened_at", sa.BigInteger, nullable=False),
        sa.Column("touched_at", sa.BigInteger, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("outcome", sa.Text),
        sa.Column("checks", sa.Text),
        sa.Column("details", sa.Text),
    )
    op.create_index("keel_runs_by_task", "keel_runs", ["namespace", "task_key"])
    op.create_index(
        "keel_runs_by_thread",
        "keel_runs",
        ["thread_id", "namespace"],
        sqlite_where=sa.text("thread_id IS NOT NULL"),
        postgresql_where=sa.text("thread_id IS NOT NULL"),
    )
    op.create_index("keel_runs_in_order", "keel_runs", ["namespace", "opened_at"])
    op.create_index(
        "keel_runs_open",
        "keel_runs",
        ["namespace", "touched_at"],
        sqlite_where=sa.text("state = 'open'"),
        postgresql_where=sa.text("state = 'open'"),
    )

    op.create_table(
        "keel_transcripts",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("entered_at", sa.BigInteger, nullable=False),
        sa.Column("part", sa.Text, nullable=False),
    )
    op.create_index("keel_transcripts_by_age", "keel_transcripts", ["namespace", "entered_at"])
    op.create_index("keel_transcripts_by_run", "keel_transcripts", ["namespace", "run_id", "seq"])

    op.create_table(
        "keel_showings",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("item_id", sa.Text, primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("verdict", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_index("keel_showings_by_item", "keel_showings", ["namespace", "item_id", "at"])

    op.create_table(
        "keel_reviews",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("calls", sa.Integer, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
    )
    op.create_index("keel_reviews_in_order", "keel_reviews", ["namespace", "at"])

    op.create_table(
        "keel_queue",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("due_at", sa.BigInteger, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("set_aside", sa.Boolean, nullable=False),
        sa.Column("owner", sa.Text),
        sa.Column("error", sa.Text),
    )
    op.create_index("keel_queue_in_order", "keel_queue", ["due_at"])

    op.create_table(
        "keel_faults",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("activity", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
    )
    op.create_index("keel_faults_in_order", "keel_faults", ["namespace", "seq"])

    op.create_table(
        "keel_jobs",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("done_at", sa.BigInteger),
        sa.Column("owner", sa.Text),
        sa.Column("leased_until", sa.BigInteger),
    )

    op.create_table(
        "keel_notes",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("topic", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )

    op.create_table(
        "keel_observations",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("run_id", sa.Text),
        sa.Column("item_id", sa.Text),
        sa.Column("observation", sa.Text, nullable=False),
    )
    op.create_index("keel_observations_in_order", "keel_observations", ["namespace", "at"])

    op.create_table(
        "keel_skill_uses",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("skill", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("run_id", sa.Text),
    )
    op.create_index("keel_skill_uses_in_order", "keel_skill_uses", ["namespace", "at"])
