"""Faults that tests can inject into the sandbox's Nova."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nova.conf
from nova import context, exception, objects
from nova.scheduler import filters

#: The aggregate metadata key that makes its hosts fail every spawn.
SPAWN_FAULT_KEY = 'sandbox_spawn_fault'
#: The aggregate metadata key that makes ``SiteFilter`` reject its hosts.
BARRED_KEY = 'sandbox_barred'

_POLL_INTERVAL = 0.05


def raise_spawn_fault(host: str, instance: Any) -> None:
    """Raise the fault that the host's aggregates configure, if any."""
    for aggregate in objects.AggregateList.get_by_host(
        context.get_admin_context(), host, key=SPAWN_FAULT_KEY
    ):
        reason = f'{SPAWN_FAULT_KEY} is set.'
        if aggregate.metadata[SPAWN_FAULT_KEY] == 'abort':
            raise exception.BuildAbortException(
                instance_uuid=instance.uuid, reason=reason
            )
        raise exception.ComputeResourcesUnavailable(reason=reason)


class SiteFilter(filters.BaseHostFilter):
    """A rule that no plan predicts: reject the hosts with ``BARRED_KEY``."""

    def host_passes(self, host_state: Any, spec: Any) -> bool:
        return not any(
            BARRED_KEY in aggregate.metadata
            for aggregate in host_state.aggregates
        )


class PauseFilter(filters.BaseHostFilter):
    """Block a request while ``$state_path/pause-PROJECT_ID`` exists.

    A blocked request creates ``$state_path/paused-SERVER_ID``.
    """

    def filter_all(self, hosts: Iterable[Any], spec: Any) -> Iterable[Any]:
        directory = Path(nova.conf.CONF.state_path)
        while (directory / f'pause-{spec.project_id}').exists():
            (directory / f'paused-{spec.instance_uuid}').touch()
            time.sleep(_POLL_INTERVAL)
        return hosts
