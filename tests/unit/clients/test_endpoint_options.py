"""The interface, region and credentials that the options select."""

import contextlib

import pytest
import yaml
from keystoneauth1 import exceptions as keystone_errors
from oslo_config import cfg

from heat_sched_plugins import conf, exception
from heat_sched_plugins.clients import admin_auth, api_errors, sessions


@pytest.fixture
def set_option():
    """Override an option until the end of the test."""
    with contextlib.ExitStack() as stack:

        def set_override(group, name, value):
            cfg.CONF.set_override(name, value, group)
            stack.callback(cfg.CONF.clear_override, name, group)

        yield set_override


def test_interface_and_region_default_to_those_of_heat(set_option):
    assert sessions.get_settings().interface == 'public'
    set_option(None, 'region_name_for_services', 'Two')
    for group, name, value, expected in (
        ('clients', 'endpoint_type', 'internalURL', 'internal'),
        ('clients_nova', 'endpoint_type', 'admin', 'admin'),
        (conf.GROUP, 'interface', 'public', 'public'),
    ):
        set_option(group, name, value)
        settings = sessions.get_settings()
        assert (settings.interface, settings.region) == (expected, 'Two')


def test_authenticate_admin_takes_first_listed_interface(
    set_option, monkeypatch, tmp_path
):
    cloud = {
        'auth_type': 'admin_token',
        'auth': {'endpoint': 'http://127.0.0.1', 'token': 'token'},
        'interface': ['internal', 'public'],
    }
    path = tmp_path / 'clouds.yaml'
    path.write_text(yaml.safe_dump({'clouds': {'site': cloud}}))
    monkeypatch.setenv('OS_CLIENT_CONFIG_FILE', str(path))
    monkeypatch.setattr(sessions, '_operator_session', None)
    monkeypatch.setattr(admin_auth, 'get_role_names', lambda _: {'admin'})
    set_option(conf.GROUP, 'interface', None)

    admin_auth.authenticate_admin('site')

    assert sessions.get_settings().interface == 'internal'


def test_rejected_credentials_error_names_auth_section(set_option):
    set_option(conf.GROUP, 'auth_section', 'trustee')

    with (
        pytest.raises(exception.ConfigurationError, match=r'\[trustee\]'),
        api_errors.translate_api_errors('Nova'),
    ):
        raise keystone_errors.Unauthorized
