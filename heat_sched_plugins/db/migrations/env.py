"""The Alembic environment. It uses the connection of ``upgrade_schema``."""

from alembic import context

from heat_sched_plugins.db.migrations import VERSION_TABLE

context.configure(
    connection=context.config.attributes['connection'],
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
