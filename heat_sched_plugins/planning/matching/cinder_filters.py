"""The predicates that Cinder's scheduler derives from a volume type.

A reason contains an extra spec's key but not its value, which Cinder hides
from project members.
"""

from collections.abc import Iterator, Mapping

from oslo_utils import strutils

from heat_sched_plugins.model.cloud import ZONE, Host
from heat_sched_plugins.model.policies import extra_specs_ops
from heat_sched_plugins.planning.matching.host_filter import (
    HostPredicate,
    build_predicate,
)

#: The extra spec that restricts a volume type to a list of zones.
ZONES_SPEC = 'RESKEY:availability_zones'


def iter_predicates(extra_specs: Mapping[str, str]) -> Iterator[HostPredicate]:
    """Yield the predicates of the zone filter and the capabilities filter."""
    if zone_list := extra_specs.get(ZONES_SPEC):
        zones = {zone.strip() for zone in zone_list.split(',')}
        yield build_predicate(
            "are outside the volume type's zones",
            (Host.get_domain, ZONE),
            zones.__contains__,
        )
    for key, spec in extra_specs.items():
        if ':' not in key or key.startswith('capabilities:'):
            yield _build_capability_predicate(key, spec)


def _build_capability_predicate(key: str, spec: str) -> HostPredicate:
    path = key.removeprefix('capabilities:').split(':')

    def host_passes(host: Host) -> bool:
        capability = _get_capability(host, *path)
        values = capability if isinstance(capability, list) else [capability]
        return any(_matches_spec(value, spec) for value in values)

    reason = f"do not match the volume type's {key}"
    return HostPredicate(reason, (_get_capability_repr, *path), host_passes)


def _get_capability(host: Host, *path: str) -> object:
    capabilities = {'volume_backend_name': host.name, **host.capabilities}
    return extra_specs_ops.get_capability(capabilities, path)


def _get_capability_repr(host: Host, *path: str) -> str:
    return repr(_get_capability(host, *path))


def _matches_spec(value: object, spec: str) -> bool:
    """Match as Cinder does: with typed values, and with ``<is>`` added."""
    operator, *operands = spec.split() or ['']
    if value is None:
        return False
    if operator == '<is>' and operands:
        parse_bool = strutils.bool_from_string
        return parse_bool(str(value)) is parse_bool(operands[0])
    is_numeric = operator in extra_specs_ops.NUMERIC_OPERATORS
    if is_numeric and isinstance(value, int | float):
        value = str(float(value))
    if operator == '<all-in>':
        return value == spec
    return isinstance(value, str) and extra_specs_ops.matches_spec(value, spec)
