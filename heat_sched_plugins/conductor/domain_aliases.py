"""Opaque aliases that replace host and domain names for project members."""

import hmac
from collections.abc import Mapping

from oslo_config import cfg

from heat_sched_plugins import conf
from heat_sched_plugins.model.cloud import HOST, ZONE, Cloud

cfg.CONF.import_opt('auth_encryption_key', 'heat.common.crypt')


def get_domain_alias(project_id: str, level: str, domain: str) -> str:
    """Return an alias that is stable within a project and differs between two.

    A zone keeps its name, which is public. Aliases are stored in resource
    data, so the HMAC input must not change.
    """
    if level == ZONE:
        return domain
    # With an unkeyed hash, a user could verify a guessed host name.
    digest = hmac.digest(
        cfg.CONF.auth_encryption_key.encode(),
        '\0'.join(['heat-sched', project_id, level, domain]).encode(),
        'sha256',
    )
    return f'{level}-{digest.hex()[:10]}'


def get_aliases_by_level(
    project_id: str, domains: Mapping[str, str]
) -> dict[str, str]:
    """Return the aliases of a host's domains, without the hidden levels."""
    return {
        level: get_domain_alias(project_id, level, domains[level])
        for level in conf.get_visible_levels()
        if level in domains
    }


def get_hosts_by_alias(project_id: str, cloud: Cloud) -> dict[str | None, str]:
    """Return the name of each host by its alias."""
    return {
        get_domain_alias(project_id, HOST, str(h.get_domain(HOST))): h.name
        for h in cloud.hosts
    }
