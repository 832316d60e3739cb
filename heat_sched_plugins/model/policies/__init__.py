"""The policy types, one per module. See docs/policy-types.rst."""

from heat_sched_plugins.model.policies.affinity import Affinity
from heat_sched_plugins.model.policies.anti_affinity import AntiAffinity
from heat_sched_plugins.model.policies.exclusive import Exclusive
from heat_sched_plugins.model.policies.lease import Lease, ReleaseAction
from heat_sched_plugins.model.policies.pin import Pin
from heat_sched_plugins.model.policies.property_schema import (
    PropertySchema,
    PropertyType,
)
from heat_sched_plugins.model.policies.require import Require
from heat_sched_plugins.model.policies.schema import (
    POLICY_TYPES,
    deserialize_policy,
    get_property_schemas,
    parse_policy,
    serialize_policy,
)
from heat_sched_plugins.model.policies.spread import Spread
from heat_sched_plugins.model.policies.survive import Survive
from heat_sched_plugins.model.policies.traffic import Traffic

__all__ = [
    'POLICY_TYPES',
    'Affinity',
    'AntiAffinity',
    'Exclusive',
    'Lease',
    'Pin',
    'PropertySchema',
    'PropertyType',
    'ReleaseAction',
    'Require',
    'Spread',
    'Survive',
    'Traffic',
    'deserialize_policy',
    'get_property_schemas',
    'parse_policy',
    'serialize_policy',
]
