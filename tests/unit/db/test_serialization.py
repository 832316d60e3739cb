"""The stored formats of plan documents and enum columns."""

import json

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.db.models import Assignment, LeaseRecord, QueueEntry
from heat_sched_plugins.db.serialization import Forecast, PlanDocument
from heat_sched_plugins.model import policies

#: Format 1 as first released. Every later release must load it.
FORMAT_1 = {
    'format': 1,
    'groups': {'outer': ['inner', 'a'], 'inner': ['b']},
    'policies': {
        'p': {
            'group': 'outer',
            'type': 'spread',
            'level': 'rack',
            'soft': False,
            'weight': 1,
            'max_skew': 2,
            'min_domains': 1,
        }
    },
    'ungrouped': ['c'],
    'unresolved': {},
    'partial': False,
    'ranges': {'p': ['r1', 'r2']},
    'matches': {},
}
OPTIONAL_KEYS = {
    'links': [['rack', 'r1', 100]],
    'nova_groups': {'p': 'group-id'},
    'nested_levels': ['zone', 'rack'],
    'forecast': {'a': {'host': 'h', 'domains': {}, 'new_flavor': 'c2'}},
    'solutions': {'digest': {'hosts': {'a': 'h'}, 'tolerances': {'p': 1}}},
}


def test_document_format_1_loads_completely():
    document = PlanDocument.from_dict(FORMAT_1)
    assert document.policies == (
        policies.Spread(path='p', group='outer', level='rack', max_skew=2),
    )
    assert document.get_leaves('outer') == {'a', 'b'}
    assert document.to_dict().items() >= FORMAT_1.items()


def test_document_with_optional_keys_round_trips():
    stored = FORMAT_1 | OPTIONAL_KEYS
    document = PlanDocument.from_dict(stored)
    assert document.forecast == {'a': Forecast('h', {}, 'c2')}
    assert json.loads(json.dumps(document.to_dict())) == stored


def test_document_newer_format_raises_configuration_error():
    with pytest.raises(exception.ConfigurationError):
        PlanDocument.from_dict(FORMAT_1 | {'format': 2})


@pytest.mark.parametrize(
    ('attribute', 'expected'),
    [
        (Assignment.kind, 'SERVER VOLUME'),
        (Assignment.state, 'PLANNED WITHDRAWN CLAIMED PLACED REFUSED'),
        (LeaseRecord.state, 'RUNNING NOTICED RELEASING RELEASED'),
        (QueueEntry.state, 'WAITING CALLED ANSWERED'),
    ],
    ids=['kind', 'assignment', 'lease', 'queue'],
)
def test_enum_column_stores_released_strings(attribute, expected):
    assert attribute.type.enums == expected.split()
