"""Select and verify the credentials of an operator command."""

from typing import TYPE_CHECKING, cast

from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1.identity.base import BaseIdentityPlugin
from keystoneauth1.session import Session
from oslo_config import cfg

from heat_sched_plugins import conf, exception
from heat_sched_plugins.clients import sessions

if TYPE_CHECKING:
    from openstack.config.cloud_region import CloudRegion


def authenticate_admin(cloud_name: str | None) -> None:
    """Use the named cloud, otherwise the service user, otherwise ``OS_*``.

    :raises InvalidInput: if there are no credentials, or they lack the admin
        role.
    """
    if cloud_name or not has_service_user():
        if not (region := load_cloud_region(cloud_name)):
            raise exception.InvalidInput(
                'There are no credentials. Give heat.conf as --config-file, '
                'name a cloud with --os-cloud, or set the OS_* variables.'
            )
        sessions.set_session(region.get_session())
        interface = region.get_interface()
        # clouds.yaml may list several, in order of preference.
        if isinstance(interface, list):
            interface = next(iter(interface), None)
        for option, value in (
            ('region_name', region.region_name),
            ('interface', interface),
        ):
            if value:
                cfg.CONF.set_override(
                    option, value.removesuffix('URL'), conf.GROUP
                )
    if 'admin' not in get_role_names(sessions.get_session()):
        raise exception.InvalidInput('This command needs the admin role.')


def has_service_user() -> bool:
    """Return whether the configuration has Heat's service credentials."""
    try:
        sessions.get_service_auth()
    except exception.ConfigurationError:
        return False
    return True


def load_cloud_region(cloud_name: str | None) -> 'CloudRegion | None':
    """Load a cloud from clouds.yaml or the ``OS_*`` variables.

    :returns: None if ``cloud_name`` is None and no credentials are set.
    :raises InvalidInput: if the cloud is unknown or its options are invalid.
    """
    # openstacksdk is slow to import, and most commands do not need it.
    import openstack.config
    import openstack.exceptions

    try:
        return openstack.config.OpenStackConfig().get_one(cloud_name)
    except (
        openstack.exceptions.SDKException,
        keystone_errors.AuthPluginException,
    ) as error:
        is_unset = isinstance(error, keystone_errors.MissingRequiredOptions)
        if is_unset and not cloud_name:
            return None
        raise exception.InvalidInput(f'Cannot log in: {error}') from None


def get_role_names(session: Session) -> set[str]:
    """Return the session's Keystone roles, in lower case.

    :raises ServiceUnavailable: if authentication fails.
    """
    auth = cast(BaseIdentityPlugin, session.auth)
    try:
        role_names = cast(list[str], auth.get_access(session).role_names)
    except keystone_errors.ClientException as error:
        raise exception.ServiceUnavailable(
            f'Cannot log in: {error}. Check the credentials and auth_url.'
        ) from None
    return {name.lower() for name in role_names}
