"""Add the tables of leases and their queue."""

import sqlalchemy as sa

from heat_sched_plugins.db.migrations.versions.v1_first_tables import (
    JSON,
    NAME,
    UUID,
    create_table,
)

revision = '2'
down_revision = '1'


def upgrade() -> None:
    """Create the tables of leases, the queue, usage and periodic tasks."""
    create_table(
        'tenures',
        sa.Column('root_id', UUID, primary_key=True),
        sa.Column('path_digest', sa.String(32), primary_key=True),
        sa.Column('path', sa.Text, nullable=False),
        sa.Column('project_id', NAME, nullable=False),
        sa.Column('terms', JSON, nullable=False),
        sa.Column('stage', sa.String(16), nullable=False, index=True),
        sa.Column('started_at', sa.DateTime, nullable=False),
        sa.Column('expires_at', sa.DateTime),
        sa.Column('preemptible', sa.Boolean, nullable=False),
        sa.Column('release_at', sa.DateTime),
        sa.Column('preempted', sa.Boolean, nullable=False),
        sa.Column('ended_in', UUID),
    )
    create_table(
        'shelved',
        sa.Column('physical_id', UUID, primary_key=True),
        sa.Column('root_id', UUID, nullable=False, index=True),
        sa.Column('owner', UUID, index=True),
        sa.Column('member', JSON, nullable=False),
    )
    create_table(
        'waiters',
        sa.Column('id', sa.Integer, primary_key=True),
        sa.Column('root_id', UUID, nullable=False, unique=True),
        sa.Column('project_id', NAME, nullable=False),
        sa.Column('operation', UUID, nullable=False),
        sa.Column('operation_stack', UUID, nullable=False),
        sa.Column('status', sa.String(16), nullable=False),
        sa.Column('since', sa.DateTime, nullable=False),
        sa.Column('deadline', sa.DateTime, nullable=False),
        sa.Column('reason', sa.Text, nullable=False),
        sa.Column('job', JSON),
        sa.Column('room', JSON),
        sa.Column('place', sa.Integer),
        sa.Column('woken_at', sa.DateTime),
    )
    create_table(
        'usages',
        sa.Column('project_id', NAME, primary_key=True),
        sa.Column('amount', sa.Double, nullable=False),
    )
    create_table(
        'ticks',
        sa.Column('chore', sa.String(16), primary_key=True),
        sa.Column('done_at', sa.DateTime, nullable=False),
    )
