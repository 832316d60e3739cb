"""Checks of Nova's and Cinder's configuration files.

Neither service has to be installed, so their options are declared here.
"""

from collections.abc import Sequence
from typing import ClassVar

import sqlalchemy as sa
from oslo_config import cfg
from oslo_policy import policy as oslo_policy

from heat_sched_plugins import conf, exception
from heat_sched_plugins.clients import admin_auth, sessions
from heat_sched_plugins.conductor.drivers.host_boot import (
    REQUESTED_DESTINATION_RULE,
)
from heat_sched_plugins.db import published_documents
from heat_sched_plugins.operations.doctor import api_checks, heat_checks
from heat_sched_plugins.operations.doctor.results import (
    CheckSkipped,
    CheckWarning,
)

_FILTER_NAME = 'PlacementTicketFilter'
_NOVA_FILTER_CLASS = f'heat_sched_plugins.filters.nova.{_FILTER_NAME}'
_NOVA_DEFAULT_FILTERS = 'nova.scheduler.filters.all_filters'


class _ServiceChecks:
    """The checks of one service's configuration files.

    :raises InvalidInput: if a file cannot be parsed.
    """

    service_name: ClassVar[str]
    opts_by_group: ClassVar[dict[str | None, list[cfg.Opt]]]

    def __init__(self, config_files: Sequence[str] | None) -> None:
        self._config_files = config_files
        self._parsed_config = cfg.ConfigOpts()
        for group, opts in self.opts_by_group.items():
            self._parsed_config.register_opts(opts, group)
        self._parsed_config.register_opts(
            conf.DATABASE_OPTS, conf.DATABASE_GROUP
        )
        try:
            self._parsed_config(
                [],
                default_config_files=list(config_files or ()),
                use_env=False,
            )
        except (cfg.Error, UnicodeError, OSError) as error:
            raise exception.InvalidInput(str(error)) from None

    def _require_config(self) -> cfg.ConfigOpts:
        """Return the service's options, or skip the calling check."""
        if not self._config_files:
            raise CheckSkipped(
                f'Pass {self.service_name}.conf as '
                f'--{self.service_name}-config.'
            )
        return self._parsed_config

    def check_database(self) -> str:
        """Check that the service uses the same database as Heat."""
        group = conf.DATABASE_GROUP
        option = f'[{group}] connection in {self.service_name}.conf'
        if not (service_url := self._require_config()[group].connection):
            raise exception.ConfigurationError(
                f'Set {option} as it is in heat.conf.'
            )
        if not (heat_url := cfg.CONF[group].connection):
            raise CheckSkipped(
                "The connection is set, but Heat's is not known."
            )
        name, address = _parse_database_url(service_url)
        expected_name, expected_address = _parse_database_url(heat_url)
        if name != expected_name:
            raise exception.ConfigurationError(
                f'The database is {name}, but Heat uses {expected_name}. Fix '
                f'{option}.'
            )
        if address != expected_address:
            raise CheckWarning(
                f'The database server is {address}, but Heat uses '
                f'{expected_address}. Unless these are the same server, fix '
                f'{option}.'
            )
        return "The database is the same as Heat's."


class NovaChecks(_ServiceChecks):
    """The checks of nova.conf and of Nova's policy file."""

    service_name = 'nova'
    opts_by_group = {
        None: [cfg.StrOpt('default_schedule_zone')],
        'cinder': [cfg.BoolOpt('cross_az_attach', default=True)],
        'filter_scheduler': [
            cfg.MultiStrOpt(
                'available_filters', default=[_NOVA_DEFAULT_FILTERS]
            ),
            cfg.ListOpt('enabled_filters', default=[]),
        ],
        'keystone_authtoken': [
            cfg.ListOpt('service_token_roles', default=['service']),
            cfg.BoolOpt('service_token_roles_required', default=False),
        ],
    }

    def check_filter(self) -> str:
        """Check that the filter is available, enabled and last."""
        options = self._require_config().filter_scheduler
        for required in (_NOVA_DEFAULT_FILTERS, _NOVA_FILTER_CLASS):
            if required not in options.available_filters:
                raise exception.ConfigurationError(
                    f'Add the line "available_filters = {required}" to '
                    f'[filter_scheduler], and restart nova-scheduler.'
                )
        if options.enabled_filters[-1:] != [_FILTER_NAME]:
            raise exception.ConfigurationError(
                f'Put {_FILTER_NAME} last in [filter_scheduler] '
                f'enabled_filters, and restart nova-scheduler.'
            )
        return f'{_FILTER_NAME} is enabled, and last.'

    def check_service_token(self) -> str:
        """Check that Nova accepts Heat's service token, and not any token."""
        options = self._require_config().keystone_authtoken
        if admin_auth.has_service_user():
            roles = admin_auth.get_role_names(sessions.get_session())
            if roles.isdisjoint(map(str.lower, options.service_token_roles)):
                raise exception.ConfigurationError(
                    "Heat's service user has no role that Nova accepts in a "
                    'service token. Set [keystone_authtoken] '
                    'service_token_roles = service.'
                )
        if not options.service_token_roles_required:
            raise CheckWarning(
                "Nova accepts any user's token as a service token. Set "
                '[keystone_authtoken] service_token_roles_required = true.'
            )
        return "Nova checks a service token's roles."

    def check_policy(self) -> str:
        """Check that a project member can request a host only through Heat."""
        enforcer = oslo_policy.Enforcer(self._require_config())
        enforcer.skip_undefined_check = True
        if not admin_auth.has_service_user():
            raise CheckSkipped('Pass heat.conf as --config-file.')
        session = sessions.get_session()
        target = {'project_id': 'any'}
        member_credentials = {'roles': ['member', 'reader'], **target}
        heat_credentials = member_credentials | {
            'service_roles': sorted(admin_auth.get_role_names(session)),
            'service_user_id': session.get_user_id(),
        }
        try:
            is_heat_allowed, is_member_allowed = (
                enforcer.enforce(
                    REQUESTED_DESTINATION_RULE, target, credentials
                )
                for credentials in (heat_credentials, member_credentials)
            )
        except ValueError as error:
            raise exception.ConfigurationError(
                f"Nova's policy file is malformed: {error}"
            ) from None
        if not is_heat_allowed:
            raise exception.ConfigurationError(
                api_checks.format_policy_advice()
            )
        if is_member_allowed:
            raise CheckWarning(
                f'Any project member may name a host, and so verify guessed '
                f"host names. Limit {REQUESTED_DESTINATION_RULE} to Heat's "
                f'service user.'
            )
        return "Heat's service token may name a host."

    def check_default_zone(self) -> str:
        """Check that plans know the zone options, which nova-api reads."""
        config = self._require_config()
        zone = config.default_schedule_zone
        if not zone and config.cinder.cross_az_attach:
            return 'Nova has no default zone.'
        heat_checks.require_config()
        rules = published_documents.get_scheduler_rules()
        is_zone_published = rules and rules.default_schedule_zone == zone
        if zone and not (is_zone_published or conf.CONF.pin_zone):
            raise exception.ConfigurationError(
                f'Nova restricts servers that request no zone to {zone}, but '
                f'no scheduler has published that. Set default_schedule_zone '
                f"in nova-scheduler's nova.conf too, or [{conf.GROUP}] "
                f'pin_zone = true in heat.conf.'
            )
        if rules and rules.cross_az_attach > config.cinder.cross_az_attach:
            raise CheckWarning(
                "Set [cinder] cross_az_attach = false in nova-scheduler's "
                'nova.conf too, and restart nova-scheduler.'
            )
        return "Plans apply Nova's zone options."


class CinderChecks(_ServiceChecks):
    """The checks of cinder.conf."""

    service_name = 'cinder'
    opts_by_group = {
        None: [cfg.ListOpt('scheduler_default_filters', default=[])]
    }

    def check_filter(self) -> str:
        """Check that the filter is enabled."""
        filter_names = self._require_config().scheduler_default_filters
        if _FILTER_NAME not in filter_names:
            raise exception.ConfigurationError(
                f'Add {_FILTER_NAME} to [DEFAULT] scheduler_default_filters, '
                f"after Cinder's own, and restart cinder-scheduler."
            )
        return f'{_FILTER_NAME} is enabled.'


def _parse_database_url(connection: str) -> tuple[str | None, str]:
    """Return the database's name and address. The user is irrelevant."""
    try:
        url = sa.make_url(connection)
    except (sa.exc.ArgumentError, ValueError):
        raise exception.ConfigurationError(
            f'[{conf.DATABASE_GROUP}] connection is not a valid SQLAlchemy '
            f'URL.'
        ) from None
    address = f'{url.host}:{url.port}' if url.port else f'{url.host}'
    return url.database, address
