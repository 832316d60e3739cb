"""The settings, microversions and types that all clients share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from cinderclient.v3.client import Client as CinderClient
from cinderclient.v3.volumes import Volume as CinderVolume
from novaclient.v2.client import Client as NovaClient
from novaclient.v2.servers import Server as NovaServer

from heat_sched_plugins.model.cloud import ZONE

__all__ = [
    'CINDER_MICROVERSION',
    'NOVA_ADMIN_MICROVERSION',
    'NOVA_CELL_DOWN_MICROVERSION',
    'NOVA_MICROVERSION',
    'PLACEMENT_MICROVERSION',
    'CinderClient',
    'CinderVolume',
    'CloudSettings',
    'NovaClient',
    'NovaServer',
    'list_all_pages',
]

#: The first that identifies a hypervisor by its provider's UUID. From 2.88,
#: Nova omits ``cpu_info`` and may call every host for its uptime.
NOVA_MICROVERSION = '2.53'
#: The first that lists the services of a cell that is down.
NOVA_CELL_DOWN_MICROVERSION = '2.69'
#: For the operator commands: the first with a server's pinned zone (Caracal).
NOVA_ADMIN_MICROVERSION = '2.96'
#: The first with a volume's cluster.
CINDER_MICROVERSION = '3.61'
#: The first with consumer types (Xena).
PLACEMENT_MICROVERSION = '1.38'

_Item = TypeVar('_Item')


@dataclass(frozen=True)
class CloudSettings:
    """The operator's endpoint selection and description of the topology."""

    #: As in ``Cloud``. Each except ``zone`` is an aggregate metadata key.
    levels: tuple[str, ...] = (ZONE,)
    cross_levels: tuple[str, ...] = ()
    links: Mapping[tuple[str, str], int] = field(default_factory=dict)
    #: By ``host@backend`` or ``host@backend#pool``, the domain at each level.
    volume_backend_domains: Mapping[str, Mapping[str, str]] = field(
        default_factory=dict
    )
    region: str | None = None
    interface: str = 'public'
    #: The name of the aggregate that contains Blazar's unreserved hosts.
    freepool: str = 'freepool'


def list_all_pages(
    fetch_page: Callable[[Sequence[_Item]], Sequence[_Item]],
) -> list[_Item]:
    """Read a collection that its client does not paginate.

    novaclient paginates only servers, and cinderclient every collection.

    :param fetch_page: given the items so far, returns the next page, which is
        empty at the end of the collection.
    """
    items: list[_Item] = []
    while page := fetch_page(items):
        items += page
    return items
