"""An assignment stores the volumes that its member's create adds."""

import pytest

from heat_sched_plugins.db import serialization
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.model.request import Member, NewVolume
from tests.unit.db.builders import get_assignment, store_assignment

pytestmark = pytest.mark.usefixtures('migrated_database')


@pytest.mark.parametrize('volumes', [(), (NewVolume(5, 'ssd'), NewVolume(1))])
def test_new_volumes_round_trip(volumes):
    member = Member('s', new_volumes=volumes)
    store_assignment(
        's',
        AssignmentState.PLANNED,
        member=serialization.dump_member(member),
        new_volumes=serialization.dump_new_volumes(member),
    )
    stored = serialization.load_member(get_assignment('s'))
    assert stored.new_volumes == volumes
