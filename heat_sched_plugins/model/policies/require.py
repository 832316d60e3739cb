"""The ``require`` policy type."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from heat_sched_plugins.model.aggregates import TENANT_KEY
from heat_sched_plugins.model.cloud import HOST, Host, Kind
from heat_sched_plugins.model.formatting import format_count, format_names
from heat_sched_plugins.model.group_view import GroupView, Violation
from heat_sched_plugins.model.policies import extra_specs_ops
from heat_sched_plugins.model.policies.property_schema import (
    PropertyType,
    define_property,
)
from heat_sched_plugins.model.policies.violations import triangular_penalty
from heat_sched_plugins.model.request import Policy

#: The spec keys that read a host's total, with the resource classes to sum.
TOTAL_RESOURCE_CLASSES = {
    'vcpus': ('VCPU', 'PCPU'),
    'memory_mb': ('MEMORY_MB',),
    'disk_gb': ('DISK_GB',),
}

# With <in>, a project member could extract these one character at a time.
_SECRET_KEYS = (HOST, 'host_ip', 'hypervisor_hostname', 'nodename')


def _parse_specs(name: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not value:
        raise ValueError(
            f'{name} must be a map with at least one entry, such as '
            f'{{gpu: a100}}'
        )
    return dict(
        _parse_spec(str(key).strip(), spec) for key, spec in value.items()
    )


def _parse_spec(key: str, value: object) -> tuple[str, str]:
    """Normalize a spec. Reject one that Nova's operators would never match."""
    if not isinstance(value, str | int | float):
        raise ValueError(f'spec {key} must be text or a number, not {value!r}')
    text = (
        str(value).lower() if isinstance(value, bool) else str(value).strip()
    )
    if key.lower().startswith('trait:'):
        if text.lower() not in ('required', 'forbidden'):
            raise ValueError(
                f'spec {key} must be required or forbidden, not {text!r}'
            )
        return 'trait:' + key.partition(':')[2].upper(), text.lower()
    symbol, *operands = text.split() or ['']
    if symbol in extra_specs_ops.NUMERIC_OPERATORS:
        if len(operands) != 1 or not _is_number(operands[0]):
            raise ValueError(
                f'spec {key} needs one number after {symbol}, not {text!r}'
            )
    elif re.match(r's?[<>=]|s?!=', symbol) and not (
        operands and symbol in extra_specs_ops.OPERATORS
    ):
        raise ValueError(
            f'spec {key} must be a value, or an operator, a space and a '
            f'value, not {text!r}; the operators are '
            f'{" ".join(extra_specs_ops.OPERATORS)}'
        )
    return key, text


def _is_number(text: str) -> bool:
    return extra_specs_ops.matches_spec(text, f'== {text}')


@dataclass(frozen=True, kw_only=True)
class Require(Policy):
    """Restricts a group's servers to the hosts that match ``specs``."""

    type = 'require'
    has_level = False
    depends_on_unused_hosts = False
    selects_hosts = True

    specs: Mapping[str, str] = field(
        metadata=define_property(
            PropertyType.MAP,
            'Required for require: the specs that each host must match, with '
            "the operators of Nova's extra specs, as in {gpu: a100, "
            'memory_mb: ">= 5120", "trait:HW_CPU_X86_AVX2": required}.',
            _parse_specs,
        )
    )

    @property
    def host_specs(self) -> Mapping[str, str]:
        return self.specs

    def compute_shortfall(self, view: GroupView) -> int:
        return triangular_penalty(len(view.unmatched_servers))

    def iter_violations(self, view: GroupView) -> Iterator[Violation]:
        if servers := view.unmatched_servers:
            specs = (f'{key}: {spec}' for key, spec in self.specs.items())
            yield Violation(
                f'the host does not match for '
                f'{format_count(len(servers), "server")}',
                sorted(servers),
                f'specs is {{{format_names(specs)}}}',
            )

    def matches_host(self, host: Host) -> bool:
        """Return whether the host matches. Every volume backend does."""
        return host.kind is Kind.VOLUME or all(
            any_value_matches(get_host_values(host, key), spec)
            for key, spec in self.specs.items()
        )


def get_host_values(host: Host, key: str) -> frozenset[str]:
    """Return the host's values for the key of a spec."""
    scope, _, name = key.partition(':')
    if scope == 'trait':
        has_trait = name in host.traits or any(
            name in child.traits for child in host.children
        )
        return frozenset(['required' if has_trait else 'forbidden'])
    if TENANT_KEY in key or (name or scope) in _SECRET_KEYS:
        return frozenset()
    if scope == 'aggregate_instance_extra_specs':
        return host.metadata.get(name, frozenset())
    if scope == 'capabilities':
        return _to_value_set(
            extra_specs_ops.get_capability(host.capabilities, name.split(':'))
        )
    if key in TOTAL_RESOURCE_CLASSES:
        inventories = map(host.inventory.get, TOTAL_RESOURCE_CLASSES[key])
        return _to_value_set(
            sum(
                inventory.physical_total
                for inventory in inventories
                if inventory
            )
        )
    return (
        host.metadata.get(key)
        or _to_value_set(host.domains.get(key))
        or _to_value_set(host.capabilities.get(key))
    )


def any_value_matches(values: frozenset[str], spec: str) -> bool:
    """Return whether any of a host's ``values`` matches ``spec``."""
    if spec == 'true' or spec == 'false':
        # YAML parsed a boolean, so the case in the template is unknown.
        return spec in map(str.lower, values)
    return any(extra_specs_ops.matches_spec(value, spec) for value in values)


def _to_value_set(value: object) -> frozenset[str]:
    return frozenset(() if value is None else [str(value)])
