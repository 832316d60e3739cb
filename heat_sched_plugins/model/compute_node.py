"""The attributes of a Nova compute node that Placement does not have."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class ComputeNode:
    """A compute node, without the attributes that change with its usage."""

    service_host: str
    #: By the name of the attribute of Nova's ``HostState``, or of the stat.
    capabilities: Mapping[str, object]
    #: Whether ``capabilities`` has the virt driver's stats, which only Nova's
    #: scheduler can read.
    has_stats: bool = False
    #: The name of its cell, if it is known.
    cell: str | None = None
    #: By resource class, the totals that its virt driver reports, if known.
    totals: Mapping[str, int] = field(default_factory=dict)

    @property
    def is_bare_metal(self) -> bool:
        return self.capabilities.get('hypervisor_type') == 'ironic'
