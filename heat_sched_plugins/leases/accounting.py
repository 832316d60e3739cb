"""Sample each project's usage, and read the fair-share options."""

import datetime

from oslo_utils import timeutils

from heat_sched_plugins import conf
from heat_sched_plugins.clients import sessions
from heat_sched_plugins.db import periodic_tasks, plan_store, project_usage
from heat_sched_plugins.leases.scheduler.fair_share import FairShareConfig

#: With the default half-life, this is one sample a minute.
_SAMPLES_PER_HALF_LIFE = 10_000
#: In weighted seconds. A project with less is left out of the total share.
_MIN_USAGE = 1


def load_fair_share_config() -> FairShareConfig:
    """Return the fair-share options of ``[heat_sched]``."""
    options = conf.CONF
    return FairShareConfig(
        shares={
            project_id.lower(): share
            for project_id, share in options.shares.items()
        },
        default_share=options.default_share,
        half_life=datetime.timedelta(seconds=options.usage_half_life),
        ageing_period=datetime.timedelta(seconds=options.ageing_seconds),
        weights={
            resource_class.upper(): weight
            for resource_class, weight in options.usage_weights.items()
        },
    )


def update_project_usage() -> None:
    """Accrue each project's usage, if a sample is due.

    All its allocations count, so it cannot avoid this by bypassing Heat.
    """
    config = load_fair_share_config()
    now = timeutils.utcnow().replace(microsecond=0)
    last_sample = periodic_tasks.get_last_run_time(periodic_tasks.USAGE_TASK)
    interval = config.half_life / _SAMPLES_PER_HALF_LIFE
    if last_sample and now - last_sample < interval:
        return
    old_usage = project_usage.get_usage_by_project()
    project_ids = {*old_usage, *config.shares, *plan_store.list_project_ids()}
    new_usage = {
        project_id: config.accrue_usage(
            old_usage.get(project_id, 0),
            _fetch_weighted_allocations(config, project_id),
            now - last_sample,
        )
        for project_id in project_ids
        if last_sample
    }
    project_usage.save_usage(new_usage, now)
    project_usage.delete_usage_below(_MIN_USAGE)


def _fetch_weighted_allocations(
    config: FairShareConfig, project_id: str
) -> float:
    response = sessions.get_placement_client().get_json(
        '/usages', project_id=project_id
    )
    return sum(map(config.weigh_resources, response['usages'].values()))
