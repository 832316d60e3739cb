"""Check each step of the installation guide, and say how to fix it."""

from collections.abc import Iterator, Sequence

from heat_sched_plugins.operations.doctor import (
    api_checks,
    heat_checks,
    rule_checks,
    scheduler_checks,
)
from heat_sched_plugins.operations.doctor.results import (
    CheckResult,
    CheckSkipped,
    CheckStatus,
    run_check,
)

__all__ = ['CheckResult', 'CheckStatus', 'run_checks']


def run_checks(
    cloud_name: str | None,
    nova_config_files: Sequence[str] | None,
    cinder_config_files: Sequence[str] | None,
) -> Iterator[CheckResult]:
    """Yield the result of each check. The check names are public.

    :param cloud_name: an entry of clouds.yaml.
    :raises InvalidInput: if a configuration file cannot be parsed.
    """
    nova = scheduler_checks.NovaChecks(nova_config_files)
    cinder = scheduler_checks.CinderChecks(cinder_config_files)
    yield run_check('ledger', heat_checks.check_database)
    yield run_check('heat plugin_dirs', heat_checks.check_plugin_dirs)
    yield run_check('heat service user', heat_checks.check_service_user)
    yield run_check('heat backend', heat_checks.check_backend)
    yield run_check('heat privacy', heat_checks.check_privacy)
    yield run_check('lease clock', heat_checks.check_lease_manager)
    login = run_check('login', lambda: api_checks.check_login(cloud_name))
    yield login
    is_authenticated = login.status == CheckStatus.OK
    for name, check in (
        ('heat resource types', api_checks.check_resource_types),
        ('compute hosts', api_checks.check_compute_hosts),
        ('volume backends', api_checks.check_volume_backends),
        (
            'nova policy, live',
            lambda: api_checks.check_requested_host(cloud_name),
        ),
    ):
        yield run_check(name, check if is_authenticated else _skip_api_check)
    yield run_check('nova policy', nova.check_policy)
    yield run_check('nova service token', nova.check_service_token)
    yield run_check('nova filter', nova.check_filter)
    yield run_check('nova ledger', nova.check_database)
    yield run_check('nova rules', rule_checks.check_published_rules)
    yield run_check('nova zones', nova.check_default_zone)
    yield run_check('cinder filter', cinder.check_filter)
    yield run_check('cinder ledger', cinder.check_database)


def _skip_api_check() -> str:
    raise CheckSkipped('The "login" check must pass first.')
