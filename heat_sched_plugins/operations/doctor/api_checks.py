"""Checks that call the services' APIs. None of them changes any state."""

import http
import re
from collections.abc import Iterator

from oslo_utils import uuidutils

from heat_sched_plugins import conf, exception
from heat_sched_plugins.clients import admin_auth, heat_api, nova_api, sessions
from heat_sched_plugins.conductor.drivers.host_boot import (
    REQUESTED_DESTINATION_RULE,
)
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.formatting import format_count, format_names
from heat_sched_plugins.model.scheduler_rules import DISABLED_TRAIT
from heat_sched_plugins.operations.doctor.results import (
    CheckSkipped,
    CheckWarning,
)

_SCHEDULER_TYPES = (
    'OS::Scheduler::ResourceGroup',
    'OS::Scheduler::Policy',
    'OS::Scheduler::ServerGroup',
)
_MEMBER_TYPES = ('OS::Nova::Server', 'OS::Cinder::Volume')


def check_login(cloud_name: str | None) -> str:
    """Authenticate the session that the other API checks use."""
    # The checks should see what heat-engine sees, so the service user takes
    # precedence over --os-cloud.
    has_service_user = admin_auth.has_service_user()
    admin_auth.authenticate_admin(None if has_service_user else cloud_name)
    user = 'the service user' if has_service_user else 'the operator'
    return f'Authenticated as {user}.'


def check_resource_types() -> str:
    """Check that Heat has loaded the new and the extended resource types."""
    loaded_types = heat_api.list_resource_types()
    if missing := [
        name for name in _SCHEDULER_TYPES if name not in loaded_types
    ]:
        raise exception.ConfigurationError(
            f'Heat lacks {format_names(missing)}. Set [DEFAULT] plugin_dirs, '
            f'and restart every heat-engine.'
        )
    for name in _MEMBER_TYPES:
        if name not in loaded_types:
            continue
        if 'resource_group' not in heat_api.get_property_names(name):
            raise exception.ConfigurationError(
                f'{name} has no resource_group property. Remove the plugin or '
                f'the global environment that replaces it.'
            )
    return 'Heat has the resource types, and servers can join groups.'


def check_compute_hosts() -> str:
    """Check that the available hosts have a domain at every level."""
    cloud = sessions.get_snapshot_reader().read_snapshot()
    available = [host for host in cloud.hosts if not host.unavailable_reason]
    if not available:
        raise exception.ConfigurationError(
            'No compute host is enabled, up and known to Placement. See '
            '"openstack compute service list".'
        )
    warnings = list(_describe_ambiguous_domains(cloud))
    if names := [h.name for h in available if DISABLED_TRAIT in h.traits]:
        warnings.append(
            f'Nova and plans exclude {format_names(names)}: the compute '
            f'service is enabled, but its provider has the trait '
            f'{DISABLED_TRAIT}. Disable and enable the service while it is up.'
        )
    for level in cloud.all_levels:
        if without_domain := [
            host.name for host in available if host.get_domain(level) is None
        ]:
            warnings.append(
                f'No hard policy at the level {level} can use '
                f'{format_names(without_domain)}. Add each host to aggregates '
                f'that give the key {level} exactly one value.'
            )
    if warnings:
        raise CheckWarning(' '.join(warnings))
    return (
        f'Nova and Placement report {format_count(len(cloud.hosts), "host")}, '
        f'at the levels {", ".join(cloud.all_levels)}.'
    )


def check_volume_backends() -> str:
    """Check that each volume backend in the configuration exists."""
    if not sessions.is_in_catalog('Cinder'):
        raise CheckSkipped('The cloud has no Cinder.')
    cloud = sessions.get_snapshot_reader().read_snapshot(include_volumes=True)
    pools = {host.name for host in cloud.hosts if host.kind is Kind.VOLUME}
    valid_names = pools | {pool.partition('#')[0] for pool in pools}
    configured_names = sessions.get_settings().volume_backend_domains.keys()
    if unknown_names := configured_names - valid_names:
        raise CheckWarning(
            f'Cinder has no {format_names(sorted(unknown_names))}. Fix '
            f'[{conf.GROUP}] volume_backend_domains.'
        )
    if warnings := list(_describe_ambiguous_domains(cloud)):
        raise CheckWarning(' '.join(warnings))
    return f'Cinder reports {format_count(len(pools), "pool")}.'


def _describe_ambiguous_domains(cloud: Cloud) -> Iterator[str]:
    for level in cloud.levels:
        if names := cloud.get_qualifier(level).ambiguous_names:
            occurrences = format_names(
                f'{name} is in more than one {" and ".join(outer_levels)}'
                for name, outer_levels in sorted(names.items())
            )
            yield (
                f'The level {level} has ambiguous names: {occurrences}. '
                f'Affinity treats each occurrence as a separate {level}; the '
                f'other policies treat the name as one {level}. Give each '
                f'{level} a unique name.'
            )


def check_requested_host(cloud_name: str | None) -> str:
    """Check that Nova lets Heat request a host for a project member.

    It sends a create request as Heat would. The flavor does not exist, so Nova
    rejects the request, but only after the policy check.
    """
    region = admin_auth.load_cloud_region(cloud_name)
    user_session = region.get_session() if region else None
    if not (
        admin_auth.has_service_user()
        and user_session
        and 'admin' not in admin_auth.get_role_names(user_session)
    ):
        raise CheckSkipped(
            'Pass heat.conf as --config-file, and the credentials of a user '
            'without the admin role in OS_* or --os-cloud.'
        )
    unused_uuid = uuidutils.generate_uuid()
    response = nova_api.probe_server_create(
        user_session,
        {
            'name': 'heat-sched-doctor',
            'flavorRef': unused_uuid,
            'imageRef': unused_uuid,
            'networks': 'none',
            'host': unused_uuid,
        },
    )
    if response.status_code == http.HTTPStatus.BAD_REQUEST:
        if unused_uuid in response.text:
            return "Heat's service token lets a user's request name a host."
    elif REQUESTED_DESTINATION_RULE in response.text:
        raise exception.ConfigurationError(format_policy_advice())
    body = re.sub(r'\s+', ' ', response.text)
    raise exception.ConfigurationError(
        f'Nova returned HTTP {response.status_code}: {body}'
    )


def format_policy_advice() -> str:
    """Return the instruction to add Heat's rule to Nova's policy file."""
    user_id = sessions.get_session().get_user_id()
    return (
        f"Nova does not let Heat name a host. Add to Nova's policy file: "
        f'"{REQUESTED_DESTINATION_RULE}": '
        f'"rule:context_is_admin or service_user_id:{user_id}"'
    )
