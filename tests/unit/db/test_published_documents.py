"""Documents and rules that schedulers publish."""

import datetime

import pytest
from oslo_utils import timeutils

from heat_sched_plugins.db import engine, published_documents
from heat_sched_plugins.db.models import PublishedDocument
from heat_sched_plugins.model.scheduler_rules import SchedulerRules

pytestmark = pytest.mark.usefixtures('migrated_database')

SECOND = datetime.timedelta(seconds=1)


@pytest.fixture
def frozen_time():
    timeutils.set_time_override(datetime.datetime(2027, 1, 1))
    yield
    timeutils.clear_time_override()


def test_publish_rewrites_only_changed_documents(frozen_time):
    published_documents.publish_documents('t', {n: {'v': 1} for n in 'abc'})
    published_documents.publish_documents('other', {'c': {}})
    timeutils.advance_time_delta(SECOND)

    published_documents.publish_documents('t', {'a': {'v': 1}, 'b': {'v': 2}})

    assert {
        (row.topic, row.name): (row.document, row.changed_at.second)
        for row in engine.select_rows(PublishedDocument)
    } == {
        ('t', 'a'): ({'v': 1}, 0),
        ('t', 'b'): ({'v': 2}, 1),
        ('other', 'c'): ({}, 0),
    }


def test_partial_publish_of_several_batches_keeps_other_documents():
    documents = {f'n{index}': {'v': index} for index in range(1001)}
    published_documents.publish_documents('t', {'old': {}})

    published_documents.publish_documents('t', documents, delete_others=False)

    assert published_documents.get_documents('t') == documents | {'old': {}}
    assert published_documents.get_documents('t', ['old', 'x']) == {'old': {}}


def test_rules_ignore_unknown_keys_and_default_missing_ones():
    document = {'enabled_filters': ['ComputeFilter'], 'later_option': 1}

    published_documents.publish_rules('s1', document)

    assert published_documents.get_scheduler_rules() == SchedulerRules(
        enabled_filters=('ComputeFilter',)
    )


def test_last_changed_rules_apply_until_their_scheduler_stops(frozen_time):
    def publish_zone(scheduler_host, zone):
        timeutils.advance_time_delta(SECOND)
        rules = {'default_schedule_zone': zone}
        published_documents.publish_rules(scheduler_host, rules)
        return published_documents.get_scheduler_rules().default_schedule_zone

    assert publish_zone('s2', 'old') == 'old'
    assert publish_zone('s1', 'new') == 'new'
    assert publish_zone('s2', 'old') == 'new'
    timeutils.advance_time_delta(published_documents.RULES_TIMEOUT)
    assert published_documents.get_scheduler_rules() is None
    assert publish_zone('s2', 'old') == 'old'
