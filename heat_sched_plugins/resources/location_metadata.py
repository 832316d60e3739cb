"""The handlers of a server that has location metadata."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from heat.engine import resource
from heat.engine.rsrc_defn import ResourceDefinition
from oslo_log import log

from heat_sched_plugins.clients.base import NovaServer
from heat_sched_plugins.conductor import drivers, location_metadata
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.stacks.heat_db import MANAGED_METADATA_KEY
from heat_sched_plugins.stacks.resource_locator import ResourceLocator

LOG = log.getLogger(__name__)

_METADATA = 'metadata'


class LocationMetadataMixin(resource.Resource):
    """Sends the managed keys to Nova, and hides them from Heat's updates.

    It must precede ``GroupMemberMixin`` among the bases.
    """

    assignment: Assignment | None

    def create_with_location(
        self,
        create_server: Callable[..., NovaServer],
        assignment: Assignment,
        meta: Mapping[str, str] | None,
        **arguments: Any,
    ) -> NovaServer:
        """Call ``create_server`` with the location added to ``meta``."""
        location = location_metadata.build_create_metadata(
            self.context, assignment
        )
        if location:
            keys = location.keys() - set(meta or ())
            self.data_set(
                MANAGED_METADATA_KEY, location_metadata.dump_keys(keys)
            )
            meta = {**location, **(meta or {})}
        return create_server(assignment, meta=meta, **arguments)

    def check_create_complete(self, physical_id: str) -> bool:
        is_complete = bool(super().check_create_complete(physical_id))
        if (
            is_complete
            and self._has_managed_keys()
            and not drivers.get_driver(self.context).is_host_aware
        ):
            self._synchronize_location(self.properties)
        return is_complete

    def parse_live_resource_data(
        self, resource_properties: Any, resource_data: Any
    ) -> dict[str, Any]:
        live: dict[str, Any] = super().parse_live_resource_data(
            resource_properties, resource_data
        )
        if live[_METADATA]:
            live[_METADATA], _ = self._split_metadata(live[_METADATA])
        return live

    def handle_update(
        self,
        json_snippet: ResourceDefinition,
        template_diff: ResourceDefinition.Diff,
        property_diff: Mapping[str, Any],
    ) -> Any:
        location: dict[str, str] = {}
        if property_diff.keys() & {_METADATA, 'image'} and (
            self._has_managed_keys() or ResourceLocator(self).may_have_groups()
        ):
            plugin = self.client_plugin()
            server = plugin.get_server(self.resource_id)
            # Heat deletes each key of this object that the template lacks.
            server.metadata, location = self._split_metadata(server.metadata)
            if _METADATA in property_diff:
                properties = json_snippet.properties(
                    self.properties_schema, self.context
                )
                plugin.meta_update(server, properties[_METADATA])
                property_diff = dict(property_diff)
                del property_diff[_METADATA]
        updaters = super().handle_update(
            json_snippet, template_diff, property_diff
        )
        for updater in updaters:
            # A rebuild with metadata replaces all keys.
            if meta := updater.handler_kwargs.get('meta'):
                updater.handler_kwargs['meta'] = location | meta
        return updaters

    def update(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from super().update(*args, **kwargs)
        if self._has_managed_keys():
            self._synchronize_location(self._stored_properties_data or {})

    def delete(self) -> Iterator[Any]:
        has_managed_keys = self._has_managed_keys()
        yield from super().delete()
        # A retained, abandoned or external server outlives its resource.
        if has_managed_keys and self.resource_id:
            self._synchronize_location(self._stored_properties_data or {})

    def _has_managed_keys(self) -> bool:
        return bool(self.data().get(MANAGED_METADATA_KEY))

    def _split_metadata(
        self, metadata: Mapping[str, str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Return the unmanaged and the managed items of ``metadata``."""
        # A concurrent plan may have added keys since self.data() was cached.
        keys = location_metadata.get_managed_keys(self.context, self.id)
        return (
            {key: value for key, value in metadata.items() if key not in keys},
            {key: value for key, value in metadata.items() if key in keys},
        )

    def _synchronize_location(self, properties: Mapping[str, Any]) -> None:
        result = location_metadata.MetadataSynchronizer(
            self.context,
            ResourceLocator(self).root_stack_id,
            self.stack.tenant_id,
        ).synchronize_server(self.id, self.uuid, self.resource_id, properties)
        for message in (*result.deferred, *result.failed):
            LOG.warning('Resource %s: %s', self.uuid, message)
