"""A client for the Placement API."""

from collections.abc import Mapping
from typing import Any

import tenacity
from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1.session import Session
from oslo_log import log

from heat_sched_plugins import exception
from heat_sched_plugins.clients import api_errors, factory
from heat_sched_plugins.clients.base import CloudSettings

LOG = log.getLogger(__name__)

#: Placement's largest amount, and the default ``max_unit``.
NO_LIMIT = 2**31 - 1

#: The amount of each resource class.
Resources = Mapping[str, int]

_CONCURRENT_UPDATE_CODE = 'placement.concurrent_update'
_MISSING_PROVIDER_TEXT = 'that does not exist'
_MAX_ATTEMPTS = 8


class AllocationConflict(exception.HeatSchedError):
    """A provider has insufficient free capacity, or no longer exists."""


class _GenerationConflict(exception.ServiceUnavailable):
    """A concurrent request changed a consumer or provider generation."""


class PlacementClient:
    """A thread-safe client that uses the session's timeout.

    All methods translate client errors as ``translate_api_errors`` does.
    """

    def __init__(
        self,
        session: Session,
        region: str | None = None,
        interface: str = 'public',
    ) -> None:
        self._adapter = factory.create_placement_adapter(
            session, CloudSettings(region=region, interface=interface)
        )

    def get_endpoint(self) -> str | None:
        """Return the service's URL from the catalog."""
        with api_errors.translate_api_errors('Placement'):
            return self._adapter.get_endpoint()

    def get_json(self, path: str, **query: str) -> Any:
        """Send a GET request and return the decoded response body."""
        with api_errors.translate_api_errors('Placement'):
            return self._adapter.get(path, params=query).json()

    def get_provider_subresource(self, provider_uuid: str, name: str) -> Any:
        """Return a provider's ``traits``, ``inventories`` or ``allocations``.

        The result is empty if the provider does not exist.
        """
        with api_errors.translate_api_errors('Placement'):
            try:
                path = f'/resource_providers/{provider_uuid}/{name}'
                return self._adapter.get(path).json()[name]
            except keystone_errors.NotFound:
                return {}

    def get_provider_allocations(
        self, provider_uuid: str
    ) -> dict[str, Resources]:
        """Return the resources allocated from a provider, by consumer UUID."""
        allocations = self.get_provider_subresource(
            provider_uuid, 'allocations'
        )
        return {
            consumer_uuid: allocation['resources']
            for consumer_uuid, allocation in allocations.items()
        }

    def put_allocations(
        self,
        allocations: Mapping[str, Mapping[str, Resources]],
        project_id: str,
        user_id: str,
        consumer_type: str,
    ) -> None:
        """Replace the allocations of several consumers atomically.

        The call is idempotent.

        :param allocations: the resources by consumer UUID and provider UUID.
        :raises AllocationConflict: if Placement rejects them. No consumer is
            changed in that case.
        """
        body: dict[str, dict[str, object]] = {
            consumer_uuid: {
                'allocations': {
                    provider_uuid: {'resources': dict(resources)}
                    for provider_uuid, resources in providers.items()
                },
                'project_id': project_id,
                'user_id': user_id,
                'consumer_type': consumer_type,
                'consumer_generation': None,
            }
            for consumer_uuid, providers in allocations.items()
        }
        if body:
            self._post_allocations(body)

    def delete_allocation(self, consumer_uuid: str) -> None:
        """Delete a consumer's allocations, if it has any."""
        with api_errors.translate_api_errors('Placement'):
            try:
                self._adapter.delete(f'/allocations/{consumer_uuid}')
            except keystone_errors.NotFound:
                return

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(_GenerationConflict),
        stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
        wait=tenacity.wait_random_exponential(0.05, max=1),
        reraise=True,
    )
    def _post_allocations(self, body: dict[str, dict[str, object]]) -> None:
        with api_errors.translate_api_errors('Placement'):
            try:
                self._adapter.post('/allocations', json=body)
            except keystone_errors.BadRequest as error:
                if not _response_contains(error, _MISSING_PROVIDER_TEXT):
                    raise
                raise AllocationConflict(
                    'A planned host no longer exists.'
                ) from None
            except keystone_errors.Conflict as error:
                if not _response_contains(error, _CONCURRENT_UPDATE_CODE):
                    LOG.info('Placement rejected allocations: %s', error)
                    raise AllocationConflict(
                        'The planned capacity is no longer free.'
                    ) from None
                # Most consumers are new, so their generations are read only
                # after a conflict.
                for consumer_uuid, request in body.items():
                    current = self.get_json(f'/allocations/{consumer_uuid}')
                    generation = current.get('consumer_generation')
                    request['consumer_generation'] = generation
                raise _GenerationConflict(
                    'Placement is too busy. Try again later.'
                ) from None


def _response_contains(error: keystone_errors.HttpError, text: str) -> bool:
    return error.response is not None and text in error.response.text
