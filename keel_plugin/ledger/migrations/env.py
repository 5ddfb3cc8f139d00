"""Alembic runs this file, with the connection that `upgrade` hands it."""

from alembic import context

from keel_plugin.ledger.migrations import version_table

connection = context.config.attributes["connection"]
context.configure(connection=connection, version_table=version_table(connection), render_as_batch=True)
context.run_migrations()
