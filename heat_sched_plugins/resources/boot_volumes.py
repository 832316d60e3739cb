"""Preserve existing volumes, and delete new ones, when a member's boot fails.

Nova deletes a ``delete_on_termination`` volume when a build is aborted, and
when Heat deletes the failed server to retry. So a member boots with the flag
false on its existing volumes, and the flag is set once the boot is confirmed.
"""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from heat.engine import resource, scheduler
from oslo_utils import timeutils

from heat_sched_plugins.clients.base import CinderVolume, NovaServer
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.stacks import heat_engine

#: The resource data key of an ``UnconfirmedBoot``.
UNCONFIRMED_BOOT_KEY = 'unconfirmed_boot'

#: The first version that can change an attachment's ``delete_on_termination``.
_NOVA_MICROVERSION = '2.85'
#: Seconds to wait for Cinder to finish creating and deleting a volume.
_VOLUME_DELETE_TIMEOUT = 600
_DELETABLE_STATUSES = ('available', 'error')
_TRANSIENT_STATUSES = ('creating', 'downloading', 'detaching', 'deleting')
#: Only the server's fault message names a volume that Cinder failed to create.
_VOLUME_NOT_CREATED = re.compile(r'Volume ([0-9a-f-]{36}) did not finish')

BlockDeviceMappings = Sequence[Mapping[str, Any]] | None


@dataclasses.dataclass
class UnconfirmedBoot:
    """The volumes of a server that is not yet active. Stored as JSON."""

    #: The template's ``delete_on_termination``, by existing volume ID.
    existing_volumes: dict[str, bool]
    #: The volumes that Nova created for the failed server.
    created_volume_ids: list[str] = dataclasses.field(default_factory=list)


class BootVolumesMixin(resource.Resource):
    """Protects the volumes of an OS::Nova::Server until its boot succeeds.

    It must precede ``GroupMemberMixin``, which confirms the assignment, among
    the bases.
    """

    assignment: Assignment | None

    def handle_create(self) -> Any:
        server_id = super().handle_create()
        if self.assignment:
            self._store_unconfirmed_boot(
                UnconfirmedBoot(self._get_existing_volumes())
            )
        return server_id

    def check_create_complete(self, server_id: str) -> bool:
        is_complete = bool(super().check_create_complete(server_id))
        if is_complete:
            self._confirm_boot()
        return is_complete

    def handle_update(self, *args: Any, **kwargs: Any) -> Any:
        # Heat keeps a server that became active after its create had failed.
        self._confirm_boot()
        return super().handle_update(*args, **kwargs)

    def prepare_for_replace(self) -> None:
        super().prepare_for_replace()
        if self._load_unconfirmed_boot() and self._has_failed_boot():
            # The failed server reserves the volumes that its replacement
            # must attach.
            scheduler.TaskRunner(self._delete_server)()

    def restore_prev_rsrc(self, *args: Any, **kwargs: Any) -> None:
        if self.resource_id or not self._load_unconfirmed_boot():
            super().restore_prev_rsrc(*args, **kwargs)

    def action_handler_task(
        self, action: str, *args: Any, **kwargs: Any
    ) -> Iterator[Any]:
        task = super().action_handler_task(action, *args, **kwargs)
        boot = self._load_unconfirmed_boot() if action == self.DELETE else None
        # ``assignment`` is set only in a create, where a delete is a retry.
        if not (boot and (self.assignment or self._has_failed_boot())):
            yield from task
            return
        boot.created_volume_ids += self._find_created_volumes(boot)
        self._store_unconfirmed_boot(boot)
        yield from task
        # With a stale ID, Heat would not delete the next attempt's ports.
        self.resource_id_set(None)
        for volume_id in boot.created_volume_ids:
            yield from self._delete_volume(volume_id)

    def _delete_server(self) -> Iterator[Any]:
        yield from self.action_handler_task(self.DELETE)

    def _build_block_device_mapping(self, bdm: BlockDeviceMappings) -> Any:
        return super()._build_block_device_mapping(
            self._clear_delete_flags(bdm)
        )

    def _build_block_device_mapping_v2(self, bdm: BlockDeviceMappings) -> Any:
        return super()._build_block_device_mapping_v2(
            self._clear_delete_flags(bdm)
        )

    def _clear_delete_flags(
        self, bdm: BlockDeviceMappings
    ) -> BlockDeviceMappings:
        if not (self.assignment and bdm):
            return bdm
        disabled = {self.BLOCK_DEVICE_MAPPING_DELETE_ON_TERM: False}
        return [
            {**mapping, **disabled}
            if mapping.get(self.BLOCK_DEVICE_MAPPING_VOLUME_ID)
            else mapping
            for mapping in bdm
        ]

    def _get_existing_volumes(self) -> dict[str, bool]:
        flag = self.BLOCK_DEVICE_MAPPING_DELETE_ON_TERM
        return {
            volume_id: bool(mapping.get(flag))
            for key in (
                self.BLOCK_DEVICE_MAPPING,
                self.BLOCK_DEVICE_MAPPING_V2,
            )
            for mapping in self.properties[key] or ()
            if (volume_id := mapping.get(self.BLOCK_DEVICE_MAPPING_VOLUME_ID))
        }

    def _confirm_boot(self) -> None:
        """Set the template's ``delete_on_termination`` on existing volumes."""
        if not (boot := self._load_unconfirmed_boot()):
            return
        for volume_id, delete_on_termination in boot.existing_volumes.items():
            if delete_on_termination:
                nova = self.client(version=_NOVA_MICROVERSION)
                with self.client_plugin().ignore_not_found:
                    nova.volumes.update_server_volume(
                        self.resource_id,
                        volume_id,
                        volume_id,
                        delete_on_termination=True,
                    )
        self.data_delete(UNCONFIRMED_BOOT_KEY)

    def _find_server(self) -> NovaServer | None:
        if self.resource_id:
            with self.client_plugin().ignore_not_found:
                return self.client().servers.get(self.resource_id)
        return None

    def _has_failed_boot(self) -> bool:
        """Return whether the server is deleted, or in ERROR and never ran."""
        server = self._find_server()
        return not server or (
            server.status == 'ERROR'
            and not getattr(server, 'OS-SRV-USG:launched_at')
        )

    def _find_created_volumes(self, boot: UnconfirmedBoot) -> list[str]:
        """Return the IDs of the volumes that Nova created for the server."""
        if not (server := self._find_server()):
            return []
        attached = getattr(server, 'os-extended-volumes:volumes_attached')
        fault = getattr(server, 'fault', {}).get('message', '')
        candidate_ids = {
            *(volume['id'] for volume in attached),
            *_VOLUME_NOT_CREATED.findall(fault),
        } - {*boot.existing_volumes, *boot.created_volume_ids}
        # An image's own block device mapping can name an older volume.
        server_created_at = timeutils.parse_isotime(server.created)
        return [
            volume.id
            for volume in map(self._find_volume, sorted(candidate_ids))
            if volume
            and timeutils.parse_isotime(volume.created_at) >= server_created_at
        ]

    def _find_volume(self, volume_id: str) -> CinderVolume | None:
        with self.client_plugin('cinder').ignore_not_found:
            return self.client('cinder').volumes.get(volume_id)
        return None

    def _delete_volume(self, volume_id: str) -> Iterator[None]:
        """Delete a volume and wait for it, since a retry needs its quota."""
        timer = timeutils.StopWatch(_VOLUME_DELETE_TIMEOUT).start()
        while volume := self._find_volume(volume_id):
            if timer.expired() or volume.status not in (
                *_DELETABLE_STATUSES,
                *_TRANSIENT_STATUSES,
            ):
                heat_engine.add_event(
                    self,
                    f'Volume {volume_id} of the failed server was not '
                    f'deleted: its status is {volume.status}.',
                )
                return
            if volume.status in _DELETABLE_STATUSES:
                with self.client_plugin('cinder').ignore_not_found:
                    volume.delete()
            yield

    def _load_unconfirmed_boot(self) -> UnconfirmedBoot | None:
        stored = self.data().get(UNCONFIRMED_BOOT_KEY)
        return UnconfirmedBoot(**json.loads(stored)) if stored else None

    def _store_unconfirmed_boot(self, boot: UnconfirmedBoot) -> None:
        self.data_set(
            UNCONFIRMED_BOOT_KEY, json.dumps(dataclasses.asdict(boot))
        )
