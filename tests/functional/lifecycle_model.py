"""A stack that takes random steps, and the invariants after each step.

The stack has an AutoScalingGroup of units, each a pair of servers with a port
and a volume, and two more servers in the root template. All are under a lease,
and some are pinned to a power domain. The stack and a peer stack each share a
group that the other has joined.
"""

import collections
import contextlib
import dataclasses
from concurrent import futures

from heatclient import exc

from tests.fixtures import hot, leases, moves, polling
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_server,
    build_template,
    count_occurrences,
    get_resource,
)
from tests.fixtures.stack_fixture import FAILED

HOST_COUNT = 10
VCPUS = 4
MAX_PER_HOST = 3
MAX_UNITS = 3


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the stack's templates are built from."""

    unit_version: int = 0
    root_version: int = 0
    flavor: str = 'c1'
    pair_policy: str = 'anti-affinity'
    db_count: int = 1
    lifetime: object = 'short'
    on_release: str = 'shelve'


@dataclasses.dataclass(frozen=True)
class Allowance:
    """The changes that a step requests. Nothing else may change."""

    #: The last segments of the paths whose servers may be replaced.
    replaced: tuple[str, ...] = ()
    #: How many units, or indexes of ``db``, may be removed.
    removed_count: int = 0


def build_shared_group(*members):
    group = build_group(*members)
    group['properties']['shared'] = True
    return group


class LifecycleModel:
    def __init__(self, cloud, rng):
        self._cloud, self._rng = cloud, rng
        self._hosts = self._configure_hosts(VCPUS)
        # Nova keeps the units off its host, which no plan can know.
        self._blocker = cloud.boot_server(user='admin').id
        cloud.run_server_action(self._blocker, 'shelve')
        self._settings = Settings()
        self._peer_version = 0
        self._peer = cloud.create_stack(self._build_peer_template())
        self._peer_group_id = self._peer.get_outputs()['group']
        self.stack = cloud.create_stack(**self._build_fields(self._settings))
        self._group_id = self.stack.get_outputs()['group']
        self._peer.update(self._build_peer_template(self._group_id))
        self.stack.signal_resource('grow')
        #: By the path of each pinned server, its first power domain.
        self._pinned_domains = {}
        self._assert_hard_policies('create')
        self._inventory = self._read_inventory()
        self.steps = [
            *[self.scale_group] * 4,
            *[self.migrate_server] * 3,
            self.check_stack,
            self.replace_root_server,
            self.roll_units,
            self.resize_group,
            self.reject_and_revert_policy_edit,
            self.reject_and_revert_flavor_change,
            self.scale_out_on_full_cloud,
            self.scale_out_with_rejected_host,
            self.violate_and_check,
            self.release_and_return,
            self.migrate_during_update,
            self.evacuate_host,
            self.replace_lost_server,
            self.migrate_peer_server,
            self.replace_peer_server,
        ]

    def run_step(self, step):
        allowance = step() or Allowance()
        before, after = self._inventory, self._read_inventory()
        lost = {
            path
            for path, identity in before.items()
            if after.get(path) != identity
        }
        replaced = {
            path
            for path in lost & after.keys()
            if path.rpartition('/')[2] in allowance.replaced
            and self._has_same_port(path, before, after)
        }
        removed = {tuple(path.split('/')[:2]) for path in lost - after.keys()}
        assert lost & after.keys() == replaced, step.__name__
        assert len(removed) <= allowance.removed_count, step.__name__
        self._assert_hard_policies(step.__name__)
        self._inventory = after

    def delete_stacks(self):
        """Delete both stacks, in random order.

        The first is the owner of one shared group and a member of the other.
        """
        first, second = self._rng.sample([self.stack, self._peer], 2)
        first.delete()
        # The pin of the first stack's group still binds the second's server.
        path = 'peer' if second is self._peer else 'db/0'
        before = second.get_locations()[path]
        other_host = self._hosts[self._hosts.index(before.host) ^ 1]
        assert moves.is_move_rejected(self._cloud, before.id, host=other_host)
        second.delete()

    # Steps

    def scale_group(self):
        size = self._count_units()
        sizes = [
            index for index in (size - 1, size + 1) if 1 <= index <= MAX_UNITS
        ]
        return self._scale_to(self._rng.choice(sizes))

    def migrate_server(self):
        server_id = self._rng.choice(list(self._list_servers().values())).id
        self._cloud.migrate_server(server_id, live=self._rng.random() < 0.7)

    def check_stack(self):
        self.stack.check()

    def replace_root_server(self):
        self._apply_update(root_version=self._settings.root_version + 1)
        return Allowance(replaced=('admin',))

    def roll_units(self):
        self._apply_update(unit_version=self._settings.unit_version + 1)
        return Allowance(replaced=('b',))

    def resize_group(self):
        self._apply_update(db_count=3 - self._settings.db_count)
        return Allowance(removed_count=1)

    def reject_and_revert_policy_edit(self):
        self._reject_and_revert(pair_policy='affinity')

    def reject_and_revert_flavor_change(self):
        self._reject_and_revert(flavor='c16')

    def scale_out_on_full_cloud(self):
        size = self._count_units()
        self._configure_hosts(None)
        for _ in range(2):
            self._signal_and_wait('grow')
        self._configure_hosts(VCPUS)
        assert self._count_units() == size

    def scale_out_with_rejected_host(self):
        size = self._count_units()
        if size == MAX_UNITS:
            self._scale_to(size - 1)
        used = collections.Counter(self.stack.get_hosts().values())
        emptiest = min(self._hosts, key=used.__getitem__)
        self._cloud.run_server_action(
            self._blocker, 'unshelve', {'host': emptiest}
        )
        self._scale_to(min(size + 1, MAX_UNITS))
        self._cloud.run_server_action(self._blocker, 'shelve')
        return Allowance(removed_count=int(size == MAX_UNITS))

    def violate_and_check(self):
        servers = self._list_servers()
        unit = self._rng.choice(
            [path for path in servers if path.endswith('/a')]
        )[:-1]
        moved, peer = servers[f'{unit}a'], servers[f'{unit}b']
        self._configure_hosts(VCPUS + 1)
        self._cloud.migrate_server(moved.id, host=peer.host, force=True)
        assert 'anti-affinity' in self.stack.check(expect=FAILED).reason
        self._cloud.migrate_server(moved.id, host=moved.host, force=True)
        self._configure_hosts(VCPUS)
        self.stack.update()

    def release_and_return(self):
        on_release = self._rng.choice(['shelve', 'delete'])
        self._apply_update(lifetime=1, on_release=on_release)
        leases.wait_for_lease_state(self.stack, 'released')
        if self._rng.random() < 0.5:
            self.stack.check(expect=None)
        self._configure_hosts(None)
        self._attempt_update(
            dataclasses.replace(self._settings, lifetime='short')
        )
        self._configure_hosts(VCPUS)
        self._apply_update(lifetime='short')
        deleted = ('a', 'b', 'admin', '0', '1')
        return Allowance(replaced=deleted if on_release == 'delete' else ())

    def migrate_during_update(self):
        server_ids = [
            location.id for location in self._list_servers().values()
        ]
        moved = self._rng.sample(server_ids, 3)
        with futures.ThreadPoolExecutor() as executor:
            update = executor.submit(self.stack.update)
            list(executor.map(self._cloud.migrate_server, moved))
            update.result()

    def evacuate_host(self):
        servers = self._list_servers().values()
        host = self._rng.choice(sorted(location.host for location in servers))
        for location in servers:
            if location.host == host:
                assert self._cloud.evacuate_server(location.id).host != host
                self._cloud.run_server_action(location.id, 'os-start')
        self._cloud.enable_host(host)

    def replace_lost_server(self):
        server_id = self._list_servers()['admin'].id
        self._cloud.get_api_client().nova('DELETE', f'/servers/{server_id}')
        self.stack.mark_unhealthy('admin')
        self.stack.update()
        return Allowance(replaced=('admin',))

    def migrate_peer_server(self):
        self._cloud.migrate_server(self._peer.get_ids()['peer'])

    def replace_peer_server(self):
        self._peer_version += 1
        self._peer.update(self._build_peer_template(self._group_id))

    # Templates

    def _build_peer_template(self, *joined_group_ids):
        return build_template(
            outputs={'group': get_resource('g')},
            g=build_shared_group(),
            apart=build_policy('g', 'anti-affinity'),
            pinned=build_policy('g', 'pin', level='power'),
            peer=build_server(
                [get_resource('g'), *joined_group_ids],
                user_data=str(self._peer_version),
            ),
        )

    def _build_fields(self, settings):
        def build_member(**properties):
            hints = {'different_host': [self._blocker]}
            return build_server(scheduler_hints=hints, **properties)

        unit = build_template(
            {'version': 'string', 'flavor': 'string'},
            pair=build_group('a', 'b'),
            apart=build_policy('pair', settings.pair_policy),
            port=hot.build_port(),
            a=build_member(flavor=hot.get_param('flavor')),
            b=build_member(
                user_data=hot.get_param('version'),
                networks=[{'port': get_resource('port')}],
            ),
            data=hot.build_volume(),
            attachment=hot.build_attachment('a', 'data'),
        )
        member = hot.build_resource(
            'unit.yaml',
            version=str(settings.unit_version),
            flavor=settings.flavor,
        )
        root = build_template(
            outputs={'group': get_resource('stateful')},
            stateful=build_shared_group('admin', 'asg/*/b'),
            pinned=build_policy('stateful', 'pin', level='power'),
            dbs=build_group('db', 'admin'),
            racks=build_policy('dbs', 'anti-affinity', level='rack'),
            db=hot.build_heat_resource_group(
                settings.db_count, build_server([self._peer_group_id])
            ),
            admin=build_server(user_data=str(settings.root_version)),
            all=build_group('*'),
            cap=build_policy(
                'all', 'anti-affinity', max_per_domain=MAX_PER_HOST
            ),
            l=build_policy(
                'all',
                'lease',
                lifetime=settings.lifetime,
                on_release=settings.on_release,
            ),
            asg=hot.build_scaling_group(member),
            **hot.build_scaling_policies('asg'),
        )
        return {'template': root, 'files': {'unit.yaml': unit}}

    def _apply_update(self, **changes):
        self._settings = dataclasses.replace(self._settings, **changes)
        self.stack.update(**self._build_fields(self._settings))

    def _scale_to(self, size):
        """:param size: one more or one less than the current size."""
        is_shrinking = size < self._count_units()
        self.stack.signal_resource('shrink' if is_shrinking else 'grow')
        assert self._count_units() == size
        return Allowance(removed_count=int(is_shrinking))

    def _attempt_update(self, settings):
        """Whether the API or a resource rejects it, nothing may be lost."""
        boot_count = self._cloud.count_boots()
        with contextlib.suppress(exc.HTTPBadRequest):
            self.stack.update(**self._build_fields(settings), expect=FAILED)
        assert self._cloud.count_boots() == boot_count

    def _reject_and_revert(self, **changes):
        self._attempt_update(dataclasses.replace(self._settings, **changes))
        self._apply_update()

    def _signal_and_wait(self, name):
        """Unlike ``signal_resource``, this needs no event from the signal."""

        def count_finished_scalings():
            return sum(
                notification['event_type'].endswith(
                    ('scaling.end', 'scaling.error')
                )
                for notification in self._cloud.get_notifications()
            )

        initial_count = count_finished_scalings()
        self.stack.heat.resources.signal(self.stack.id, name)
        polling.wait_until(
            lambda: count_finished_scalings() > initial_count, 'the scaling'
        )
        self.stack.wait_until_scaled()

    def _configure_hosts(self, vcpus):
        """:param vcpus: of each host. None leaves no vCPU free."""
        used = collections.Counter()
        if vcpus is None:
            for stack in (self.stack, self._peer):
                used.update(stack.get_hosts().values())
        return self._cloud.configure_hosts(
            [
                {
                    'rack': f'r{index // 2}',
                    'power': f'p{index % 2}',
                    'vcpus': vcpus or used[self._hosts[index]] or 1,
                    'unavailable_reason': None
                    if vcpus or used[self._hosts[index]]
                    else 'disabled',
                }
                for index in range(HOST_COUNT)
            ]
        )

    # Queries of Nova, Cinder and Neutron

    def _list_servers(self):
        locations = self.stack.get_locations()
        return {
            path: locations[path]
            for path in locations
            if not path.endswith('/data')
        }

    def _count_units(self):
        return sum(path.endswith('/a') for path in self.stack.get_locations())

    def _read_inventory(self):
        """Return each server with its ports, each volume with its status."""
        inventory = {}
        for path, location in self.stack.get_locations().items():
            if path.endswith('/data'):
                inventory[path] = location.id, location.status
            else:
                inventory[path] = (
                    location.id,
                    self._cloud.list_ports(location.id),
                )
        return inventory

    @staticmethod
    def _has_same_port(path, before, after):
        return before[path][1] == after[path][1]

    def _assert_hard_policies(self, step_name):
        servers = self._list_servers()
        hosts = [location.host for location in servers.values()]
        assert None not in hosts, step_name
        assert count_occurrences(hosts)[0] <= MAX_PER_HOST, step_name
        racks = [
            location.rack
            for path, location in servers.items()
            if 'asg' not in path
        ]
        assert count_occurrences(racks) == [1] * (
            self._settings.db_count + 1
        ), step_name
        for path, location in servers.items():
            if path.endswith('/a'):
                assert location.host != servers[f'{path[:-1]}b'].host, (
                    step_name
                )
        peer = self._peer.get_locations()['peer']
        db_hosts = {servers[p].host for p in servers if p.startswith('db/')}
        assert peer.host not in db_hosts, step_name
        domains = {
            path: location.domains['power']
            for path, location in (servers | {'peer': peer}).items()
            if not path.endswith('/a')
        }
        for path in domains.keys() & self._pinned_domains.keys():
            assert domains[path] == self._pinned_domains[path], step_name
        self._pinned_domains = domains
