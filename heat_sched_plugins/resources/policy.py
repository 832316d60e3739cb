"""OS::Scheduler::Policy."""

from typing import Any

from heat.engine import properties
from heat.engine.rsrc_defn import ResourceDefinition

from heat_sched_plugins.db import leases
from heat_sched_plugins.db.models import LeaseRecord
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model import policies
from heat_sched_plugins.resources import attributes
from heat_sched_plugins.resources.region_attributes import RegionAwareResource
from heat_sched_plugins.stacks import heat_engine, template_values
from heat_sched_plugins.stacks.resource_category import ResourceCategory


def _build_schema(
    type_: str, description: str, **options: Any
) -> properties.Schema:
    return properties.Schema(
        type_, description, update_allowed=True, **options
    )


class Policy(RegionAwareResource):
    """A constraint on the placement of a group's members.

    A policy relates the direct members of its group; a nested group counts
    as one member. Its level partitions the hosts into domains: hosts, zones,
    or a level that the operator defines, such as racks. At the level "region",
    it chooses the region of each OS::Heat::Stack in the group.

    A hard policy is enforced when the stack is created, updated or scaled, and
    when its servers are migrated. Changing a policy never moves or replaces a
    server: the update fails if existing servers violate it.
    """

    placement_category = ResourceCategory.POLICY

    properties_schema = {
        'group': _build_schema(
            properties.Schema.STRING,
            'The group, as {get_resource: NAME}.',
            required=True,
        ),
        'type': _build_schema(
            properties.Schema.STRING,
            f'The policy type: {", ".join(policies.POLICY_TYPES)}.',
            required=True,
        ),
        'level': _build_schema(
            properties.Schema.STRING,
            'The topology level of the domains: "host", "zone", or a level '
            'that the operator defines, such as "rack"; or "region", for '
            'OS::Heat::Stack members. Not valid for require, traffic or '
            'lease.',
            default='host',
        ),
        'soft': _build_schema(
            properties.Schema.BOOLEAN,
            'If true, a plan may violate the policy. The plan minimizes the '
            'shortfall and reports it.',
            default=False,
        ),
        # The remaining properties have no default in the schema, so that one
        # that is set for the wrong policy type can be detected.
        'weight': _build_schema(
            properties.Schema.INTEGER,
            'The weight of a soft policy relative to other soft policies. '
            'Default 1.',
        ),
        **{
            name: _build_schema(schema.data_type.value, schema.description)
            for name, schema in policies.get_property_schemas().items()
        },
    }

    attributes_schema = attributes.POLICY_SCHEMA | attributes.LEASE_SCHEMA

    def is_in_plan(
        self, document: PlanDocument, definition: ResourceDefinition
    ) -> bool:
        requested = template_values.resolve_snippet(
            heat_engine.get_raw_properties(definition)
        )
        path = self.locator.path
        stored_properties = [
            policies.serialize_policy(policy)
            for policy in document.policies
            if policy.path == path
        ]
        if not stored_properties and (lease := self._get_lease()):
            stored_properties = [leases.get_lease_spec(lease).properties]
        return any(
            policies.parse_policy(path, '', stored)
            == policies.parse_policy(path, '', requested)
            for stored in stored_properties
        )

    def handle_check(self) -> None:
        path = self.locator.path
        if plan := self.get_region_plan():
            plan.check_policy(path)
        else:
            attributes.check_policy(self.get_placement_status(), path)

    def get_stable_attribute(self, name: str) -> Any:
        if name in attributes.LEASE_SCHEMA or self._get_lease():
            return self._resolve_attribute(name)
        return super().get_stable_attribute(name)

    def _resolve_attribute(self, name: str) -> Any:
        if lease := self._get_lease():
            return attributes.resolve_lease_attribute(lease, name)
        if name in attributes.LEASE_SCHEMA:
            return None
        return super()._resolve_attribute(name)

    def _get_lease(self) -> LeaseRecord | None:
        if not (root_stack_id := self.locator.root_stack_id):
            return None
        return leases.get_lease(root_stack_id, self.locator.path)
