"""The servers to which a template's leases apply, and the stored leases."""

import datetime
import random

import pytest
import yaml
from oslo_config import cfg
from oslo_utils import timeutils

from heat_sched_plugins import cloudfile, conf
from heat_sched_plugins.db import leases as db_leases
from heat_sched_plugins.db import migrations
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    LeaseState,
)
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.leases.lifecycle import LeaseUpdater
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.stacks.request_builder import RequestBuilder
from tests.fixtures import hot
from tests.fixtures.shared_sandbox import CLOUD_FILE

CLOUD, CATALOG = cloudfile.load(CLOUD_FILE)
ROOT_STACK_ID = 'root'
VOLUME = 'v'
SERVERS = [f's{index}' for index in range(6)]
GROUPS = ['g0', 'g1', 'g2']
LEASE_PROPERTIES = [
    {'wait': 5},
    {'preemptible': False, 'on_release': 'delete'},
    {'lifetime': 'short'},
    {'lifetime': 60, 'on_release': 'delete'},
    {'preemptible': True},
]


@pytest.fixture
def apply_template(tmp_path):
    """Return a function that stores a template's leases as a plan does."""
    url = f'sqlite:///{tmp_path}/heat_sched.db'
    cfg.CONF.set_override('connection', url, conf.DATABASE_GROUP)
    migrations.upgrade_schema()

    def store_leases(template, is_placed=True):
        path = tmp_path / 'stack.yaml'
        path.write_text(yaml.safe_dump(template))
        builder = RequestBuilder(
            offline_plan.load_stack_tree(str(path)),
            CLOUD.all_levels,
            offline_plan.CatalogNameResolver(CATALOG),
        )
        updater = LeaseUpdater(builder, ROOT_STACK_ID, 'project')
        updater.validate_leases()
        updater.update_leases()
        if is_placed:
            updater.start_leases()

    yield store_leases
    cfg.CONF.clear_override('connection', conf.DATABASE_GROUP)
    timeutils.clear_time_override()


def generate_template(rng):
    """Return a template, and its releasable and its deletable servers.

    A server is listed as releasable once for each lease that can release it.
    """
    resources = {VOLUME: hot.build_volume()}
    for name in SERVERS:
        resources[name] = hot.build_server() | rng.choice(
            [{}, {}, {'deletion_policy': 'Retain'}, {'external_id': name * 2}]
        )
    leaves_by_group = {}
    for name in GROUPS:
        candidates = [*SERVERS, VOLUME, *leaves_by_group]
        members = rng.sample(candidates, rng.randint(1, 3))
        resources[name] = hot.build_group(*members)
        leaves_by_group[name] = set().union(
            *(leaves_by_group.get(member, {member}) for member in members)
        )
    releasable, deletable = [], set()
    for name in rng.sample(['l0', 'l1', 'l2'], rng.randint(0, 2)):
        group, properties = rng.choice(GROUPS), rng.choice(LEASE_PROPERTIES)
        resources[name] = hot.build_policy(group, 'lease', **properties)
        if not (properties.get('lifetime') or properties.get('preemptible')):
            continue
        for server in leaves_by_group[group] - {VOLUME}:
            if 'external_id' in resources[server]:
                continue
            releasable.append(server)
            is_retained = 'deletion_policy' in resources[server]
            if 'on_release' in properties and not is_retained:
                deletable.add(server)
    return hot.build_template(**resources), releasable, deletable


def build_assignment(root_stack_id, path):
    return Assignment(
        root_stack_id=root_stack_id,
        project_id='project',
        path=path,
        kind=Kind.VOLUME if path == VOLUME else Kind.SERVER,
        state=AssignmentState.PLACED,
        host='host',
        domains={},
        member={},
    )


def build_lease_template(**properties):
    return hot.build_template(
        g=hot.build_group('s'),
        s=hot.build_server(),
        lease=hot.build_policy('g', 'lease', **properties),
    )


@pytest.mark.parametrize('seed', range(5))
def test_stored_leases_release_only_servers_of_latest_template(
    apply_template, seed
):
    rng = random.Random(seed)
    assignments = [
        build_assignment(root_stack_id, path)
        for root_stack_id in (ROOT_STACK_ID, 'other')
        for path in (*SERVERS, VOLUME)
    ]
    for _ in range(12):
        template, releasable, deletable = generate_template(rng)
        is_placed = rng.random() < 0.7
        if len(releasable) > len(set(releasable)):
            with pytest.raises(InvalidInput, match='l[012] and l[012]'):
                apply_template(template)
            continue
        apply_template(template, is_placed)
        leases = db_leases.list_leases_by_stack(ROOT_STACK_ID)
        released = {
            (assignment.root_stack_id, assignment.path)
            for lease in leases
            for assignment in db_leases.filter_releasable_assignments(
                lease, assignments
            )
        }
        deleted = {
            path
            for lease in leases
            for path in db_leases.get_lease_spec(lease).deletable
        }
        expected_released = {(ROOT_STACK_ID, path) for path in releasable}
        assert released <= expected_released and deleted <= deletable
        if is_placed:
            assert (released, deleted) == (expected_released, deletable)


@pytest.mark.parametrize(
    ('is_preempted', 'properties', 'is_notice_kept'),
    [
        (False, {'lifetime': 600, 'preemptible': True, 'wait': 1}, True),
        (False, {'lifetime': 900, 'preemptible': True}, False),
        (True, {'lifetime': 900, 'preemptible': True}, True),
        (True, {'lifetime': 600}, False),
    ],
)
def test_update_keeps_notice_only_if_its_cause_remains(
    apply_template, is_preempted, properties, is_notice_kept
):
    apply_template(build_lease_template(lifetime=600, preemptible=True))
    db_leases.mark_noticed(
        db_leases.get_lease(ROOT_STACK_ID, 'lease'),
        timeutils.utcnow(),
        is_preempted,
    )
    apply_template(build_lease_template(**properties))
    lease = db_leases.get_lease(ROOT_STACK_ID, 'lease')
    assert (lease.state is LeaseState.NOTICED) == is_notice_kept


@pytest.mark.parametrize(
    ('old_properties', 'expected_seconds'),
    [({}, 60), ({'lifetime': 'long'}, 120)],
)
def test_new_or_shorter_lifetime_expires_in_the_future(
    apply_template, old_properties, expected_seconds
):
    apply_template(build_lease_template(**old_properties))
    now = timeutils.utcnow().replace(microsecond=0) + datetime.timedelta(1)
    timeutils.set_time_override(now)
    apply_template(build_lease_template(lifetime=60))
    lease = db_leases.get_lease(ROOT_STACK_ID, 'lease')
    assert (lease.expires_at - now).total_seconds() == expected_seconds


def test_parse_policy_normalizes_lease_properties():
    reservation_id = '0a1b2c3d-0000-4000-8000-00000000abcd'
    properties = {
        'type': 'Lease',
        'wait': '3600',
        'lifetime': ' SHORT ',
        'preemptible': 'True',
        'on_release': 'Delete',
        'reservation': reservation_id.upper().replace('-', ''),
        'level': 'host',
        'soft': False,
    }
    lease = policies.parse_policy('l', 'g', properties)
    assert lease == policies.Lease(
        path='l',
        group='g',
        wait=3600,
        lifetime='short',
        preemptible=True,
        on_release=policies.ReleaseAction.DELETE,
        reservation=reservation_id,
    )
    serialized = policies.serialize_policy(lease)
    assert policies.parse_policy('l', 'g', serialized) == lease
    empty = {'type': 'lease', 'wait': 0, 'lifetime': '', 'reservation': ''}
    default_lease = policies.Lease(path='l', group='g')
    assert policies.parse_policy('l', 'g', empty) == default_lease
