"""The members, groups and policies that a stack tree requests."""

import enum
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import ClassVar

from heat_sched_plugins.model.cloud import HOST, Flavor, Host, Kind
from heat_sched_plugins.model.group_view import (
    DirectMembers,
    GroupView,
    LeafDomains,
    Violation,
)
from heat_sched_plugins.model.numa import PciRequest
from heat_sched_plugins.model.topology import Location, PinnedDomains


@dataclass(frozen=True, slots=True)
class NewVolume:
    """A volume that Cinder creates for a member."""

    #: In GiB.
    size: int
    #: None if the type is not known.
    type_name: str | None = None
    #: The extra specs of the type. They are not stored.
    specs: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Member:
    """A server or a volume."""

    path: str
    kind: Kind = Kind.SERVER
    #: Servers only. None for an existing server whose flavor was deleted.
    flavor: Flavor | None = None
    image_properties: Mapping[str, str] = field(default_factory=dict)
    #: If True, the server uses no root disk on its host.
    boots_from_volume: bool = False
    #: Volumes only: the size in GiB, and the extra specs of the volume type.
    size: int = 0
    volume_specs: Mapping[str, str] = field(default_factory=dict)
    #: The availability zone that the template sets.
    zone: str | None = None
    #: The Blazar reservation in which the server must run.
    reservation: str | None = None
    #: The host of an existing member. The member is not moved, and the
    #: host's ``Inventory.used`` includes it.
    host: str | None = None
    #: If set, the only hosts that it may use, as on a routed network.
    only_hosts: frozenset[str] | None = None
    #: The hosts that it must not use, such as one that Nova rejected.
    avoid_hosts: frozenset[str] = frozenset()
    #: The host of the server or volume that this member replaces, or that it
    #: left when it was shelved. It may be unavailable or not in the cloud.
    previous_host: str | None = None
    #: The scheduler hints of JsonFilter and SimpleCIDRAffinityFilter.
    host_hints: Mapping[str, str] = field(default_factory=dict)
    #: The PCI devices that it needs besides its flavor's, for SR-IOV ports.
    pci_requests: tuple[PciRequest, ...] = ()
    #: On one host, members are created in ascending order of this value.
    create_stage: int = 0
    #: What it needs of its host that a plan cannot check, for warnings. Each
    #: is a noun phrase, such as "the minimum bandwidth of port p1".
    unmodeled_requirements: tuple[str, ...] = ()
    #: What its create needs of Cinder: for a server, the volumes that Nova
    #: creates from its block device mapping; for a volume, itself. It is not
    #: in the repr, whose digest is the key of a plan's stored solutions.
    new_volumes: tuple[NewVolume, ...] = field(default=(), repr=False)
    #: Its domain at the level of each policy that ``pins_members``. A new
    #: member has none, unless it replaces one.
    pinned_domains: PinnedDomains = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True)
class Group:
    """A set of members to which policies apply."""

    path: str
    #: The paths of the direct members: servers, volumes and groups.
    members: tuple[str, ...] = ()


class PolicyOrigin(enum.Enum):
    """The template construct that a policy comes from."""

    #: An OS::Scheduler::Policy, the only origin with editable properties.
    POLICY_RESOURCE = enum.auto()
    #: An OS::Scheduler::ServerGroup.
    SERVER_GROUP_RESOURCE = enum.auto()
    #: A server group in Nova, named by the scheduler hint ``group``.
    NOVA_SERVER_GROUP = enum.auto()
    #: The scheduler hint ``same_host`` or ``different_host``.
    SCHEDULER_HINT = enum.auto()
    #: A volume that must be in the zone of its server.
    VOLUME_ATTACHMENT = enum.auto()
    #: A cloned volume, which Cinder creates on the backend of its source.
    VOLUME_SOURCE = enum.auto()

    @property
    def is_enforced_natively(self) -> bool:
        """Whether Nova or Cinder enforces the policy without a plan."""
        return self in (
            PolicyOrigin.NOVA_SERVER_GROUP,
            PolicyOrigin.SCHEDULER_HINT,
            PolicyOrigin.VOLUME_SOURCE,
        )


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Base class of the policy types in ``model.policies``.

    A subclass sets ``type``, declares its template properties as fields, and
    implements ``compute_shortfall`` and ``iter_violations``. Other code does
    not test for a subclass: it uses the traits (the class variables) and the
    methods below, whose defaults suit a type that only counts members by
    domain. See docs/policy-types.rst.
    """

    #: The value of the ``type`` property in templates.
    type: ClassVar[str]
    #: Whether the type accepts ``level``.
    has_level: ClassVar[bool] = True
    #: Whether the type accepts ``soft`` and ``weight``.
    may_be_soft: ClassVar[bool] = True
    #: Whether the default of the type's oslo.policy rule is ``role:admin``.
    requires_admin: ClassVar[bool] = False
    #: Whether a host without a member can affect the shortfall. If not, a
    #: plan stays valid when other hosts change.
    depends_on_unused_hosts: ClassVar[bool] = True
    #: Whether the type confines its group to few domains. Its view has
    #: qualified domain names, and an outer level relaxes it.
    colocates_members: ClassVar[bool] = False
    #: Whether the type reads ``GroupView.spread_domains``. Those domains are
    #: stored with the plan, and removing a member can violate the policy.
    balances_domains: ClassVar[bool] = False
    #: Whether the type reads ``GroupView.shared_domains`` and ``volumes``.
    excludes_other_servers: ClassVar[bool] = False
    #: Whether the type reads ``GroupView.unmatched_servers``. It then defines
    #: ``host_specs`` and ``matches_host``, and is in ``Problem.matches``.
    selects_hosts: ClassVar[bool] = False
    #: Whether the type reads ``GroupView.overloaded_link_count``. It then
    #: defines ``compute_traffic_cost`` and ``compute_link_loads``.
    has_traffic: ClassVar[bool] = False
    #: Whether the type reads ``GroupView.displaced_leaves``. Each member's
    #: first domain at the level is then stored with the plan.
    pins_members: ClassVar[bool] = False
    #: The equivalent policy of a Nova server group, without "soft-".
    nova_policy_name: ClassVar[str | None] = None

    path: str
    group: str
    level: str = HOST
    soft: bool = False
    weight: int = 1
    #: Not a template property, and not serialized. It is not in the repr,
    #: whose digest is the key of a plan's stored solutions.
    origin: PolicyOrigin = field(
        default=PolicyOrigin.POLICY_RESOURCE, repr=False, compare=False
    )

    def compute_shortfall(self, view: GroupView) -> int:
        """Return the size of the violation, or 0 if the policy is satisfied.

        The result must not depend on the names of domains or leaves.
        """
        raise NotImplementedError

    def iter_violations(self, view: GroupView) -> Iterator[Violation]:
        """Yield the causes of a shortfall above 0."""
        raise NotImplementedError

    def find_failure_risk(
        self, view: GroupView, failed_leaves: Set[str]
    ) -> Violation | None:
        """Return what one more failure would violate, if anything.

        :param failed_leaves: the members that are down or in ERROR. The result
            has those of the group as its ``leaves``.
        """
        return None

    @property
    def is_editable(self) -> bool:
        """Whether the template author can change the policy's properties."""
        return self.origin is PolicyOrigin.POLICY_RESOURCE

    @property
    def improves_with_more_members(self) -> bool:
        """Whether adding members can satisfy the policy once it is violated.

        Such a policy is relaxed while some members are not known yet.
        """
        return False

    @property
    def reserves_domains(self) -> bool:
        """Whether the group's domains are closed to all other servers."""
        return self.excludes_other_servers and not self.soft

    @property
    def limits_link_load(self) -> bool:
        """Whether the group's traffic must fit the capacity of the links."""
        return self.has_traffic and not self.soft

    @property
    def needs_service_states(self) -> bool:
        """Whether checking a move needs the state of each compute service."""
        return (
            self.colocates_members
            or self.balances_domains
            or self.excludes_other_servers
        )

    @property
    def domain_limit(self) -> int | None:
        """The maximum number of domains that the group may use, if any."""
        return None

    @property
    def members_per_domain_limit(self) -> int | None:
        """The maximum number of direct members in one domain, if any."""
        return None

    @property
    def host_specs(self) -> Mapping[str, str]:
        """The extra specs that the host of each server must match."""
        return {}

    def matches_host(self, host: Host) -> bool:
        """Return whether ``host`` matches ``host_specs``."""
        return True

    def compute_reserved_domains(
        self, server_locations: Iterable[Location]
    ) -> set[str]:
        """Return the exclusive domains; none unless ``reserves_domains``.

        :param server_locations: the locations of the group's servers.
        """
        if not self.reserves_domains:
            return set()
        return {
            location[self.level]
            for location in server_locations
            if self.level in location
        }

    def pin_spread_domains(self, domains: frozenset[str]) -> 'Policy':
        """Return a policy that balances over ``domains`` in every view."""
        return self

    def compute_traffic_cost(
        self,
        direct_members: DirectMembers,
        domains_by_level: Sequence[LeafDomains],
    ) -> int:
        """Return the sum of bandwidth x distance over the group's pairs.

        :param domains_by_level: the domains at each nested level, innermost
            (``host``) first.
        """
        return 0

    def compute_link_loads(
        self, direct_members: DirectMembers, domains: LeafDomains
    ) -> dict[str, int]:
        """Return the Mbit/s that the group puts on the link of each domain."""
        return {}

    def iter_relaxations(
        self, request: 'Request'
    ) -> Iterator[tuple[str, range]]:
        """Yield each integer property with the values that relax the policy.

        The values are ordered from the strictest to the weakest.
        """
        return iter(())

    def get_relaxed_levels(self, nested_levels: Sequence[str]) -> list[str]:
        """Return the levels at which the policy is weaker, strictest first.

        :param nested_levels: the levels above ``host``, outermost first.
        """
        levels = [*nested_levels, HOST]
        if self.colocates_members:
            levels.reverse()
        if not self.has_level or self.level not in levels:
            return []
        return levels[levels.index(self.level) + 1 :]


@dataclass(frozen=True)
class Request:
    """The members, groups and policies of one root stack, by path."""

    members: Mapping[str, Member]
    groups: Mapping[str, Group] = field(default_factory=dict)
    policies: tuple[Policy, ...] = ()
    #: The id of the requesting project, for aggregates with project isolation.
    project: str | None = None
    #: For each OS::Heat::ResourceGroup, the paths of its indexes in ascending
    #: order. An index stands for the member with that path, or for all members
    #: and groups below it. Indexed groups may nest, and an index may be empty.
    indexed_groups: tuple[tuple[str, ...], ...] = ()

    def get_leaves(self, path: str) -> tuple[str, ...]:
        """Return the servers and volumes at or below a member or group."""
        if path in self.members:
            return (path,)
        if path not in self._leaf_cache:
            self._leaf_cache[path] = tuple(
                dict.fromkeys(
                    leaf
                    for member in self.groups[path].members
                    for leaf in self.get_leaves(member)
                )
            )
        return self._leaf_cache[path]

    def get_direct_members(self, group: str) -> list[tuple[str, ...]]:
        """Return the leaves of each direct member that has any."""
        direct_members = map(self.get_leaves, self.groups[group].members)
        return [leaves for leaves in direct_members if leaves]

    @functools.cached_property
    def _leaf_cache(self) -> dict[str, tuple[str, ...]]:
        return {}
