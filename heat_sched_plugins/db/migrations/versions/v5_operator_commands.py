"""Add the tables of waivers, rejected moves, alerts and metrics."""

import sqlalchemy as sa
from alembic import op

from heat_sched_plugins.db.migrations.versions.v1_first_tables import (
    JSON,
    NAME,
    UUID,
    create_table,
)

revision = '5'
down_revision = '4'


def upgrade() -> None:
    """Create the new tables, and add the column of move probes."""
    create_table(
        'move_waivers',
        sa.Column('physical_id', UUID, primary_key=True),
        sa.Column('node', NAME, nullable=False),
        sa.Column('expires_at', sa.DateTime, nullable=False),
    )
    create_table(
        'move_rejections',
        sa.Column('physical_id', UUID, primary_key=True),
        sa.Column('root_id', UUID, nullable=False, index=True),
        sa.Column('reason', sa.Text, nullable=False),
        sa.Column('rejected_at', sa.DateTime, nullable=False),
    )
    create_table(
        'reported_violations',
        sa.Column('root_id', UUID, primary_key=True),
        sa.Column('path_digest', sa.String(32), primary_key=True),
        sa.Column('path', sa.Text, nullable=False),
    )
    create_table(
        'plan_counters',
        sa.Column('name', sa.String(32), primary_key=True),
        sa.Column('label', sa.String(32), primary_key=True),
        sa.Column('event_count', sa.BigInteger, nullable=False),
        sa.Column('total_seconds', sa.Double(asdecimal=False), nullable=False),
    )
    op.add_column('layout_requests', sa.Column('destinations', JSON))
