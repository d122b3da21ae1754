"""Alembic's entry point, for the hint store and the audit. `Database.migrate` supplies the connection."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table=context.config.attributes["version_table"],
    render_as_batch=True,
)
context.run_migrations()
