"""Read Nova's unified limits from Keystone."""

from keystoneauth1.session import Session

from heat_sched_plugins.clients import api_errors, factory, sessions


def get_compute_limits(session: Session, project_id: str) -> dict[str, int]:
    """Return a project's limit for each resource that has a registered limit.

    Client errors are translated as ``translate_api_errors`` does.

    :param session: one with a token for that project.
    :returns: by Keystone's resource name, such as ``class:VCPU``.
    """
    settings = sessions.get_settings()
    with api_errors.translate_api_errors('Keystone'):
        query = factory.find_catalog_ids('Nova', session, settings)
        keystone = factory.create_keystone_adapter(session, settings)
        defaults = keystone.get('/registered_limits', params=query).json()
        overrides = keystone.get(
            '/limits', params={**query, 'project_id': project_id}
        ).json()
    return {
        limit['resource_name']: limit['default_limit']
        for limit in defaults['registered_limits']
    } | {
        limit['resource_name']: limit['resource_limit']
        for limit in overrides['limits']
    }
