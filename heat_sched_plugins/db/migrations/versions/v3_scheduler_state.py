"""Add the tables for the state of Nova's scheduler."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

from heat_sched_plugins.db.migrations.versions.v1_first_tables import (
    JSON,
    NAME,
    create_table,
)

revision = '3'
down_revision = '2'


def upgrade() -> None:
    """Create the tables that Nova's scheduler writes and plans read."""
    create_table(
        'published_documents',
        sa.Column('topic', sa.String(32), primary_key=True),
        sa.Column('name', NAME, primary_key=True),
        sa.Column('document', JSON, nullable=False),
        sa.Column('digest', sa.String(32), nullable=False),
        sa.Column('changed_at', sa.DateTime, nullable=False),
        sa.Column('published_at', sa.DateTime, nullable=False),
    )
    create_table(
        'host_observations',
        sa.Column('request_digest', sa.String(32), primary_key=True),
        sa.Column('document', JSON, nullable=False),
        sa.Column('expires_at', sa.DateTime, nullable=False, index=True),
    )
    op.add_column('slots', sa.Column('request_digest', sa.String(32)))
    create_table(
        'layout_requests',
        sa.Column('id', sa.String(36), primary_key=True),
        sa.Column('node_names', JSON),
        sa.Column('tickets', JSON),
        sa.Column('expires_at', sa.DateTime, nullable=False),
        sa.Column('is_accepted', sa.Boolean, nullable=False),
        sa.Column(
            'reply',
            sa.LargeBinary().with_variant(mysql.LONGBLOB, 'mysql', 'mariadb'),
        ),
    )
    op.add_column('slots', sa.Column('guest_spec', JSON))
    op.add_column('slots', sa.Column('new_volumes', JSON))
