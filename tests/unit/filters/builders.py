"""Move contexts on the hosts a1 to d3. A host's letter is its rack."""

import types

from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.filters.move_check import policy_filters
from heat_sched_plugins.filters.move_check.context import MoveContext
from heat_sched_plugins.filters.move_check.topology import Topology
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.model.request import Group, Policy

HOSTS = [rack + number for rack in 'abcd' for number in '123']
TOPOLOGY = Topology(
    ['rack'], [(host, 'rack', host[0]) for host in HOSTS], 'nova'
)


def build_assignment(path='server', host='a1', **fields):
    """Return the assignment of a placed server."""
    defaults = {
        'kind': Kind.SERVER,
        'state': AssignmentState.PLACED,
        'member': {},
    }
    return Assignment(
        root_stack_id='stack',
        project_id='project',
        path=path,
        host=host,
        domains=TOPOLOGY.get_location(host),
        **defaults | fields,
    )


def build_move_context(
    policy,
    hosts_by_path,
    unavailable_hosts=(),
    is_first_boot=False,
    groups=None,
    **document_fields,
):
    """Return the context in which the member ``server`` is scheduled.

    :param policy: a Policy, or the properties of the policy ``p`` of ``g``.
    :param hosts_by_path: 'a1>b1' is an unfinished move from a1 to b1.
    """
    if not isinstance(policy, Policy):
        policy = policies.parse_policy('p', 'g', policy)
    groups = groups or {'g': hosts_by_path}
    return MoveContext(
        document=PlanDocument(
            {
                name: Group(name, tuple(paths))
                for name, paths in groups.items()
            },
            (policy,),
            **document_fields,
        ),
        topology=TOPOLOGY,
        assignments={path: build_assignment(path) for path in hosts_by_path},
        locations={
            path: [TOPOLOGY.get_location(host) for host in hosts.split('>')]
            for path, hosts in hosts_by_path.items()
        },
        path='server',
        node=hosts_by_path['server'],
        is_first_boot=is_first_boot,
        host_availability={
            host: host not in unavailable_hosts for host in HOSTS
        },
    )


def list_allowed_hosts(
    context, filter_hosts=policy_filters.filter_by_policy, hosts=HOSTS
):
    """Return the names of the available hosts that pass ``filter_hosts``."""
    candidates = [
        types.SimpleNamespace(host=host, nodename=host)
        for host in hosts
        if context.host_availability.get(host, True)
    ]
    (policy,) = context.policies
    return [host.host for host in filter_hosts(context, policy, candidates)]


def get_racks(hosts):
    """Return the hosts' racks as one sorted string."""
    return ''.join(sorted({host[0] for host in hosts}))
