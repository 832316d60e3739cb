"""Create Keystone's projects, users and service catalog."""

from heat_sched_plugins.sandbox.seed.api import ApiClient
from heat_sched_plugins.sandbox.state import (
    MEMBER_USERS,
    REGION,
    SERVICE_USERS,
)


def create_identities(api: ApiClient) -> dict[str, str]:
    """Create all Keystone objects, and return the user ids by name."""
    sandbox = api.sandbox
    user_ids = {}

    def create_object(kind: str, **fields: str) -> str:
        response = api.keystone('POST', f'/{kind}s', {kind: fields})
        return str(response[kind]['id'])

    def create_user(
        name: str, domain_id: str, scope: str, *roles: str
    ) -> None:
        password = sandbox.passwords[name]
        user_id = user_ids[name] = create_object(
            'user', name=name, domain_id=domain_id, password=password
        )
        for role in roles:
            path = f'/{scope}/users/{user_id}/roles/{role_ids[role]}'
            api.keystone('PUT', path)

    def create_project_scope(name: str) -> str:
        project_id = create_object('project', name=name, domain_id='default')
        return f'projects/{project_id}'

    create_object('role', name='heat_stack_user')
    role_ids = {
        role['name']: role['id']
        for role in api.keystone('GET', '/roles')['roles']
    }
    service_scope = create_project_scope('service')
    for name in SERVICE_USERS:
        create_user(name, 'default', service_scope, 'admin', 'service')
    for name in MEMBER_USERS:
        create_user(name, 'default', create_project_scope(name), 'member')
    domain_id = create_object('domain', name='heat')
    create_user('heat_admin', domain_id, f'domains/{domain_id}', 'admin')

    # Keystone's bootstrap created its service and its REGION endpoints.
    (identity_service,) = api.keystone('GET', '/services')['services']
    service_ids = {
        name: identity_service['id']
        if name == 'keystone'
        else create_object('service', name=name, type=service_type)
        for name, (service_type, _path) in sandbox.endpoints.items()
    }
    for region in sandbox.regions:
        if region.region_name != REGION:
            create_object('region', id=region.region_name)
        for name in region.endpoints:
            if (name, region.region_name) == ('keystone', REGION):
                continue
            for interface in ('public', 'internal'):
                create_object(
                    'endpoint',
                    service_id=service_ids[name],
                    interface=interface,
                    region_id=region.region_name,
                    url=region.get_url(name),
                )
    return user_ids
