"""OS::Cinder::Volume, extended to be placed by a plan."""

from typing import Any

from heat.common import exception
from heat.engine.resources.openstack.cinder import volume

from heat_sched_plugins.conductor import released_volumes
from heat_sched_plugins.leases.deferral import DeferrableMixin
from heat_sched_plugins.model.cloud import ZONE
from heat_sched_plugins.resources import group_member
from heat_sched_plugins.resources.capacity_wait import CapacityWaitMixin
from heat_sched_plugins.stacks import resource_category

_IDLE_STATUSES = ('available', 'in-use')
#: The other statuses that a healthy volume has while its server is released.
_RELEASE_STATUSES = ('reserved', 'attaching', 'detaching')


class Volume(
    DeferrableMixin,
    CapacityWaitMixin,
    group_member.GroupMemberMixin,
    volume.CinderVolume,
):
    __doc__ = volume.CinderVolume.__doc__

    placement_category = resource_category.ResourceCategory.VOLUME
    properties_schema = (
        volume.CinderVolume.properties_schema | group_member.PROPERTIES_SCHEMA
    )

    def handle_check(self) -> None:
        try:
            super().handle_check()
        except exception.Error:
            # After a failed check, the next update replaces the volume and its
            # data is lost.
            if not self._is_healthy_during_release():
                raise

    def _is_healthy_during_release(self) -> bool:
        if self._fetch_volume_status() in _RELEASE_STATUSES and (
            released_volumes.has_released_server(
                self.context, str(self.resource_id)
            )
        ):
            return True
        # A detach may have finished since the check read the status.
        return self._fetch_volume_status() in _IDLE_STATUSES

    def _fetch_volume_status(self) -> str:
        return str(self.client().volumes.get(self.resource_id).status)

    def _create_arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = super()._create_arguments()
        if self.assignment:
            # Without this argument, Cinder uses its default zone.
            arguments['availability_zone'] = self.assignment.domains[ZONE]
        return arguments
