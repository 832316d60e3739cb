"""The requests to Glance."""

from collections.abc import Mapping, Sequence
from typing import Any

from keystoneauth1.session import Session

from heat_sched_plugins.clients import api_errors, factory, sessions
from heat_sched_plugins.clients.base import list_all_pages

#: An image's attributes and properties, as Glance returns them.
ImageDocument = Mapping[str, Any]

_PAGE_SIZE = 1000


def list_public_images() -> list[ImageDocument]:
    """Return the public images, translating client errors."""
    glance = factory.create_glance_adapter(
        sessions.get_session(), sessions.get_settings()
    )

    def fetch_page(images: Sequence[ImageDocument]) -> list[ImageDocument]:
        query = {'visibility': 'public', 'limit': _PAGE_SIZE}
        if images:
            query['marker'] = images[-1]['id']
        return list(glance.get('/images', params=query).json()['images'])

    with api_errors.translate_api_errors('Glance'):
        return list_all_pages(fetch_page)


def check_image_creation(session: Session, image_name: str) -> None:
    """Create and delete an empty private image, using ``session``.

    :raises keystoneauth1.exceptions.ClientException: if either request fails.
    """
    glance = factory.create_glance_adapter(session, sessions.get_settings())
    body = {'name': image_name, 'visibility': 'private'}
    # A retry after a timeout could create a second image.
    image = glance.post('/images', json=body, connect_retries=0).json()
    glance.delete(f'/images/{image["id"]}', connect_retries=0)
