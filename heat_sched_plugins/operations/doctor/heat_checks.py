"""Checks of Heat's configuration and of the heat-sched database."""

from pathlib import Path

from oslo_config import cfg

from heat_sched_plugins import conf, exception
from heat_sched_plugins.clients import admin_auth, sessions
from heat_sched_plugins.db import (
    leases,
    migrations,
    periodic_tasks,
    queue_entries,
)
from heat_sched_plugins.model.cloud import HOST, ZONE
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.operations.doctor.results import (
    CheckSkipped,
    CheckWarning,
)
from heat_sched_plugins.planning import backends

_PLUGIN_FILE = (
    Path(conf.__file__).parent / 'resources/plugin_dir/heat_sched_types.py'
)


def require_config() -> None:
    """Skip the calling check if Heat's configuration is not loaded."""
    if not cfg.CONF.config_file:
        raise CheckSkipped('Pass heat.conf as --config-file.')


def check_database() -> str:
    """Check that the database is reachable and has the current schema."""
    if not cfg.CONF[conf.DATABASE_GROUP].connection:
        require_config()
    revision = migrations.get_current_revision()
    expected_revision = migrations.get_head_revision()
    if revision != expected_revision:
        raise exception.ConfigurationError(
            f'The schema revision is {revision or "missing"}, not '
            f'{expected_revision}. Install the same version everywhere, and '
            f'run "heat-sched db sync".'
        )
    return f'The schema is current (revision {revision}).'


def check_plugin_dirs() -> str:
    """Check that heat-engine is configured to load the resource types."""
    require_config()
    for directory in cfg.CONF.plugin_dirs:
        if (Path(directory) / _PLUGIN_FILE.name).is_file():
            return f'{directory} has the resource types.'
    raise exception.ConfigurationError(
        f'Add {_PLUGIN_FILE.parent} to [DEFAULT] plugin_dirs, and restart '
        f'heat-engine.'
    )


def check_service_user() -> str:
    """Check that the service user has the admin and service roles."""
    require_config()
    section = conf.CONF.auth_section
    roles = admin_auth.get_role_names(sessions.get_session())
    if missing_roles := {'admin', 'service'} - roles:
        raise exception.ConfigurationError(
            f'Give the user in [{section}] the role '
            f'{format_names(sorted(missing_roles))} on its project.'
        )
    return f'The user in [{section}] has the admin and service roles.'


def check_backend() -> str:
    """Check that the configured backend can be imported."""
    require_config()
    backends.find_backend(conf.CONF.backend).load_solver()
    return f'The backend {conf.CONF.backend} loads.'


def check_privacy() -> str:
    """Check that project members cannot recover the names of domains."""
    require_config()
    private_levels = {*conf.CONF.levels, *conf.CONF.cross_levels, HOST}
    private_levels -= {ZONE}
    if readable := private_levels.intersection(conf.CONF.readable_metadata):
        raise CheckWarning(
            f'A "require" policy can reveal the real names of domains. Remove '
            f'{format_names(sorted(readable))} from [{conf.GROUP}] '
            f'readable_metadata.'
        )
    cfg.CONF.import_opt('auth_encryption_key', 'heat.common.crypt')
    key_source = cfg.CONF.get_location('auth_encryption_key')
    if key_source and key_source.location is cfg.Locations.opt_default:
        raise CheckWarning(
            "With Heat's default [DEFAULT] auth_encryption_key, project "
            'members can verify a guessed host name against its alias. Change '
            'the key with "heat-manage update_params".'
        )
    return 'Project members see only aliases of hosts and domains.'


def check_lease_manager() -> str:
    """Check that the lease manager is running, if any stack needs it."""
    require_config()
    command = periodic_tasks.LEASE_MANAGER_COMMAND
    if periodic_tasks.is_lease_manager_running():
        return 'The lease manager is running.'
    if queue_entries.has_queue_entries() or leases.has_leases():
        raise exception.ConfigurationError(
            f'The lease manager has stopped, so no queued stack is dispatched '
            f'and no lease ends. Run {command} as a service.'
        )
    return f'No stack has a lease. Leases need {command}.'
