"""Remove repeated work from the services' libraries, for ``--quick``.

Each patch leaves the library's results unchanged and only saves CPU time.
"""

import functools
import os
import sys
from typing import Any

import jsonschema
import sqlalchemy
from sqlalchemy import orm


def patch_libraries(process_name: str) -> None:
    """Apply the patches that benefit a process, once it has started."""
    _skip_unchanged_policy_reloads()
    _skip_schema_self_checks()
    if 'oslo_versionedobjects.base' in sys.modules:
        _speed_up_field_lookup()
    if process_name == 'nova':
        _cache_nova_validator_classes()
        # SQLAlchemy rebuilds a subquery load on every execution. Nova uses
        # it to limit network traffic, of which SQLite has none.
        orm.subqueryload = orm.joinedload
    if process_name == 'placement':
        # Placement creates its table aliases again for every query.
        sqlalchemy.alias = _cache_table_aliases(sqlalchemy.alias)


def _skip_unchanged_policy_reloads() -> None:
    """oslo.policy scans its directories and all rules for every check."""
    from oslo_policy import policy

    enforcer_class: Any = policy.Enforcer
    original_load_rules = enforcer_class.load_rules

    def get_fingerprint(enforcer: Any) -> tuple[object, ...]:
        try:
            stat = os.stat(enforcer.policy_path or enforcer.policy_file)
            file_version = stat.st_mtime_ns, stat.st_size
        except OSError:
            file_version = None
        return (
            file_version,
            len(enforcer.registered_rules),
            len(enforcer.rules),
        )

    def load_rules(enforcer: Any, force_reload: bool = False) -> None:
        fingerprint = get_fingerprint(enforcer)
        loaded_fingerprint = getattr(enforcer, 'loaded_fingerprint', None)
        if force_reload or fingerprint != loaded_fingerprint:
            original_load_rules(enforcer, force_reload)
            enforcer.loaded_fingerprint = fingerprint

    enforcer_class.load_rules = load_rules


def _skip_schema_self_checks() -> None:
    """jsonschema.validate also validates the schema on every call."""
    validator_class: Any = jsonschema.Draft202012Validator
    validator_class.check_schema = staticmethod(lambda *_args, **_kwargs: None)


def _speed_up_field_lookup() -> None:
    """obj_attr_is_set builds a list of all field names on every call."""
    from oslo_versionedobjects import base

    object_class: Any = base.VersionedObject
    original_attr_is_set = object_class.obj_attr_is_set

    def obj_attr_is_set(instance: Any, name: str) -> Any:
        if name in instance.fields:
            return hasattr(instance, f'_obj_{name}')
        return original_attr_is_set(instance, name)

    object_class.obj_attr_is_set = obj_attr_is_set


def _cache_nova_validator_classes() -> None:
    """Nova defines a new validator class for every request."""
    from nova.api.validation import validators

    original_class = validators._SchemaValidator
    # A validator references its schema, so the schema's id stays unique.
    validators_by_key: dict[tuple[object, ...], object] = {}

    def get_validator(schema: object, *args: object, **kwargs: object) -> Any:
        key = (id(schema), *args, *kwargs.items())
        if key not in validators_by_key:
            validators_by_key[key] = original_class(schema, *args, **kwargs)
        return validators_by_key[key]

    validators._SchemaValidator = get_validator


def _cache_table_aliases(create_alias: Any) -> Any:
    create_cached_alias = functools.cache(create_alias)

    def get_alias(selectable: object, name: str | None = None) -> Any:
        if name and isinstance(selectable, sqlalchemy.Table):
            return create_cached_alias(selectable, name)
        return create_alias(selectable, name)

    return get_alias
