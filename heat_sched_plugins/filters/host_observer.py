"""Record the hosts that Nova's rules allow for a member's first boot."""

from collections.abc import Sequence

from oslo_utils import timeutils

from heat_sched_plugins.db import observation_store
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.filters.protocols import HostState, RequestSpec


def record_candidates(
    assignment: Assignment, spec: RequestSpec, hosts: Sequence[HostState]
) -> None:
    """Store the candidates of a request, unless it names a host.

    :param hosts: those that have passed all the preceding filters.
    """
    if not assignment.request_digest or _has_requested_host(spec):
        return
    candidates = frozenset(host.nodename for host in hosts)
    failing_hosts = [host.nodename for host in hosts if host.failed_builds]
    observation_store.update_observation(
        assignment.request_digest,
        lambda observation: observation.add_candidates(
            candidates, assignment.host, spec.availability_zone
        ).add_failed_builds(failing_hosts, timeutils.utcnow()),
    )


def _has_requested_host(spec: RequestSpec) -> bool:
    return 'requested_destination' in spec and 'host' in (
        spec.requested_destination or ()
    )
