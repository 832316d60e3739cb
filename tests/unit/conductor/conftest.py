"""The database fixtures, for the conductor's tests."""

from tests.unit.db.conftest import empty_database, migrated_database

__all__ = ['empty_database', 'migrated_database']
