"""The host driver and the zone driver, and the selection between them."""

from heat.common.context import RequestContext

from heat_sched_plugins import conf
from heat_sched_plugins.conductor.drivers.base import Driver
from heat_sched_plugins.conductor.drivers.host import HostDriver
from heat_sched_plugins.conductor.drivers.zone import ZoneDriver


def get_driver(context: RequestContext) -> Driver:
    """Return the driver for ``[heat_sched] backend``, bound to a request."""
    if conf.CONF.backend == 'zones':
        return ZoneDriver(context)
    return HostDriver(context)
