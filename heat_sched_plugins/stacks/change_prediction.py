"""Predict which existing resources an operation replaces or resizes."""

import json
from typing import Any

from heat.engine.resource import Resource
from oslo_log import log

from heat_sched_plugins.stacks import heat_engine, template_values
from heat_sched_plugins.stacks.heat_db import ResourceRecord
from heat_sched_plugins.stacks.nodes import Change, ResourceNode
from heat_sched_plugins.stacks.resource_category import (
    NESTED,
    NEVER_REPLACED,
    ResourceCategory,
)

LOG = log.getLogger(__name__)


class ChangePredictor:
    """Applies Heat's own update rules to the properties that a tree predicts.

    A property whose value is not known yet counts as unchanged. A missed
    replacement is planned when Heat reaches it, whereas a false one could
    reject an update that fits.
    """

    def __init__(self) -> None:
        #: Cached, since translating a name to an ID is an API request.
        self._translations: dict[tuple[type, str, str], Any] = {}

    def predict_change(self, node: ResourceNode) -> Change | None:
        """Return None unless a replacement or a resize is certain."""
        record_set, record = node.stack_node.tree.record_set, node.record
        if (
            not (record_set and record and node.stack_node.traversal)
            or node.is_up_to_date
            or node.category in NEVER_REPLACED
            or node.definition.external_id()
            or record.action in ('INIT', 'DELETE')
            or record.state == ('CREATE', 'IN_PROGRESS')
        ):
            return None
        try:
            old_class = record_set.get_resource_class(record, node.name)
            if old_class is not None and old_class != node.resource_class:
                is_kept = old_class.check_is_substituted(node.resource_class)
            elif _follows_nested_stack_rules(node, record):
                is_kept = not record_set.is_marked_unhealthy(record)
            else:
                return self._compare_properties(node, record)
        except Exception as error:
            # Heat's rules call plugins and services. The resource's own update
            # reports their errors.
            LOG.debug('No change is predicted for %s: %s', node.path, error)
            return None
        return None if is_kept else Change.REPLACE

    def _compare_properties(
        self, node: ResourceNode, record: ResourceRecord
    ) -> Change | None:
        before = node.stored_properties
        different = {
            name: node[name]
            for name in before.keys() | node.get_properties().keys()
            if node[name] != before.get(name)
            and not template_values.is_unknown(node[name])
        }
        if not different and record.status != 'FAILED':
            return None
        resource = heat_engine.build_unsaved_resource(
            node.stack_node.heat_stack, node.definition, before
        )
        resource.resource_id = record.physical_id
        resource.action, resource.status = record.state
        changed = {
            name: value
            for name, value in different.items()
            if self._translate_value(resource, name, value)
            != self._translate_value(resource, name, before.get(name))
        }
        after = {
            name: value
            for name, value in (before | changed).items()
            if value is not None
        }
        if heat_engine.requires_replacement(resource, after):
            return Change.REPLACE
        # Nova has already allocated the capacity of a resize in progress.
        is_resized = (
            node.category is ResourceCategory.SERVER
            and 'flavor' in changed
            and record.status != 'IN_PROGRESS'
        )
        return Change.RESIZE if is_resized else None

    def _translate_value(
        self, resource: Resource, name: str, value: Any
    ) -> Any:
        key = type(resource), name, json.dumps(value, default=str)
        if key not in self._translations:
            self._translations[key] = heat_engine.translate_property(
                resource, name, value
            )
        return self._translations[key]


def _follows_nested_stack_rules(
    node: ResourceNode, record: ResourceRecord
) -> bool:
    """Return whether Heat replaces it only if it is marked unhealthy."""
    if node.category is ResourceCategory.CHILD_STACK:
        return record.is_linked and record.state == ('CHECK', 'FAILED')
    return node.category in NESTED
