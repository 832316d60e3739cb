"""Create the tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = '1'
down_revision = None

UUID = sa.String(36)
NAME = sa.String(255)
JSON = sa.Text().with_variant(mysql.LONGTEXT(), 'mysql')


def create_table(name: str, *columns: sa.schema.SchemaItem) -> None:
    """Create a table with the options that all of our tables have."""
    op.create_table(
        name,
        *columns,
        mysql_engine='InnoDB',
        mysql_charset='utf8mb4',
        mysql_collate='utf8mb4_bin',
        sqlite_autoincrement=name == 'turns',
    )


def upgrade() -> None:
    """Create the tables of plans, assignments, exclusive domains and locks."""
    create_table(
        'plans',
        sa.Column('root_id', UUID, primary_key=True),
        sa.Column('project_id', NAME, nullable=False),
        sa.Column('operation', UUID),
        sa.Column('document', JSON),
        sa.Column('refused_operation', UUID),
        sa.Column('refusal', sa.Text),
    )
    create_table(
        'slots',
        sa.Column('ticket', UUID, primary_key=True),
        sa.Column('root_id', UUID, nullable=False),
        sa.Column('project_id', NAME, nullable=False),
        sa.Column('path', sa.Text, nullable=False),
        sa.Column('path_digest', sa.String(32), nullable=False),
        sa.Column('kind', sa.String(16), nullable=False),
        sa.Column('state', sa.String(16), nullable=False, index=True),
        sa.Column('host', NAME, nullable=False),
        sa.Column('domains', JSON, nullable=False),
        sa.Column('member', JSON, nullable=False),
        sa.Column('fingerprint', sa.String(32), nullable=False),
        sa.Column('ticketed', sa.Boolean, nullable=False),
        sa.Column('superseded', sa.Boolean, nullable=False),
        sa.Column('owner', UUID, index=True),
        sa.Column('physical_id', UUID, index=True),
        sa.Column('operation', UUID),
        sa.Column('operation_stack', UUID),
        sa.Column('demand', JSON, nullable=False),
        sa.Column('hold', UUID),
        sa.Column('expires_at', sa.DateTime),
        sa.Column('intent', JSON),
        sa.Column('intent_until', sa.DateTime),
        sa.Index('ix_slots_path', 'root_id', 'path_digest'),
    )
    create_table(
        'fences',
        sa.Column('id', sa.Integer, primary_key=True),
        sa.Column('root_id', UUID, nullable=False, index=True),
        sa.Column('policy', sa.Text, nullable=False),
        sa.Column('level', NAME, nullable=False),
        sa.Column('domain', NAME, nullable=False),
    )
    create_table(
        'turns',
        sa.Column(
            'id',
            sa.BigInteger().with_variant(sa.Integer, 'sqlite'),
            primary_key=True,
        ),
        sa.Column('queue', sa.String(64), nullable=False, index=True),
        sa.Column('holding', sa.String(64), unique=True),
        sa.Column('project_id', NAME),
        sa.Column('expires_at', sa.DateTime, nullable=False),
    )
