"""The nodes of a stack tree, which are evaluated on demand.

A ``StackNode`` contains ``ResourceNode`` objects, each of which may have a
nested ``StackNode``. ``tree.StackTree`` builds them.
"""

import abc
import collections
import contextlib
import enum
import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from heat.common import exception
from heat.engine import attributes, node_data
from heat.engine.resource import Resource
from heat.engine.stack import Stack
from oslo_config import cfg

from heat_sched_plugins import conf
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.stacks import (
    heat_engine,
    resource_category,
    template_values,
)
from heat_sched_plugins.stacks.heat_db import (
    FORMER_ID_KEY,
    ResourceRecord,
    ResourceRecordSet,
    Traversal,
)
from heat_sched_plugins.stacks.heat_rows import StackRow
from heat_sched_plugins.stacks.resource_category import ResourceCategory
from heat_sched_plugins.stacks.scaling_members import Surplus

#: The limit of a whole tree, unless ``max_resources_per_stack`` is higher.
MAX_RESOURCES = 50_000


class Change(enum.Enum):
    """A change to an existing resource that may require another host."""

    REPLACE = enum.auto()
    RESIZE = enum.auto()


@dataclass(frozen=True)
class StackSource:
    """The input of a ``StackNode``: one stack as it is after the operation."""

    #: An unsaved stack.
    heat_stack: Stack
    #: The stored stack, if it exists.
    row: StackRow | None
    #: The traversal that will create the stack's missing resources, if any.
    traversal: Traversal | None
    #: Whether the stored stack already has this template.
    is_stored: bool
    #: The batch of a rolling update, by resource name. The default is 0.
    batches: Mapping[str, int] = field(default_factory=dict)
    #: The resource names in order, if Heat does not sort them by name.
    order: Collection[str] | None = None


class BaseStackTree(abc.ABC):
    """The state and the indexes that the nodes of one tree share.

    :param record_set: the stored resources, if the root stack exists.
    :param sizes: by path, the size to which an AutoScalingGroup is scaling.
    :param removals: by path, the members that an AutoScalingGroup removes.
    """

    root: 'StackNode'
    #: The root stack's update. No other traversal restores released servers.
    root_update: Traversal | None
    #: Whether every missing resource will be adopted instead of created.
    is_adopting: bool
    #: Whether no service can be called, and no URL fetched.
    is_offline: bool
    #: By stack ID, the unsaved stack of an update call to a linked child.
    proposed_children: Mapping[str, Stack]

    def __init__(
        self,
        record_set: ResourceRecordSet | None,
        sizes: Mapping[str, int] | None,
        removals: Mapping[str, Collection[str]] | None,
    ) -> None:
        self.record_set = record_set
        self.root_stack_id = record_set.root_stack_id if record_set else None
        #: The cloud's topology levels. Set it before a node is expanded.
        self.levels: Collection[str] = conf.get_visible_levels()
        self.sizes = sizes or {}
        self.removals = removals or {}
        #: By path, the AutoScalingGroups that shrink and have no ``removals``.
        #: They keep all their members in this tree.
        self.surpluses: dict[str, Surplus] = {}
        #: Whether the stack may get members that cannot be predicted yet.
        self.is_partial = False
        #: The templates that have been fetched for a ``TemplateURL``.
        self.templates_by_url: dict[str, dict[str, Any]] = {}
        #: By the path of each expanded child stack, and '' for the root stack.
        self._resource_counts = {'': 0}

    @abc.abstractmethod
    def expand_nested_stack(self, node: 'ResourceNode') -> StackSource:
        """Return the nested stack of a node of a NESTED category."""

    @abc.abstractmethod
    def find_exclusion_reason(self, node: 'ResourceNode') -> str | None:
        """Return why the tree omits the stack of a NESTED node, if it does."""

    @abc.abstractmethod
    def predict_change(self, node: 'ResourceNode') -> Change | None:
        """Return how the operation changes an existing resource, if known."""

    @functools.cached_property
    def nodes(self) -> dict[str, 'ResourceNode']:
        """Every resource by path. This expands all nested stacks."""
        return {node.path: node for node in self.root.iter_nodes()}

    @functools.cached_property
    def nodes_by_category(
        self,
    ) -> dict[ResourceCategory, list['ResourceNode']]:
        nodes_by_category = collections.defaultdict(list)
        for node in self.nodes.values():
            nodes_by_category[node.category].append(node)
        return nodes_by_category

    def find_by_reference(self, reference: object) -> 'ResourceNode | None':
        """Return the resource whose ``get_resource`` is ``reference``."""
        text = str(reference)
        if text.startswith('arn:openstack:heat:'):
            text = text.rpartition('/')[2]
        return self._nodes_by_reference.get(text)

    def add_resource_count(self, count: int, stack_node: 'StackNode') -> None:
        """Count a stack's resources against the limit."""
        path, parent = stack_node.path, stack_node.parent
        # Heat applies its limit to each child stack separately.
        if parent and parent.category is ResourceCategory.CHILD_STACK:
            self._resource_counts[path] = 0
        self.check_resource_limit(count, path)
        self._resource_counts[self._find_counted_path(path)] += count

    def check_resource_limit(self, count: int, path: str) -> None:
        """Raise InvalidInput if ``count`` more resources exceed the limit."""
        counts, option = (
            self._resource_counts,
            cfg.CONF.max_resources_per_stack,
        )
        for used, limit in (
            (counts[self._find_counted_path(path)], option),
            (sum(counts.values()), max(option, MAX_RESOURCES)),
        ):
            if 0 <= limit < used + count:
                raise InvalidInput(
                    f'{path or "The template"} makes the stack exceed the '
                    f'limit of {limit} resources.'
                )

    def _find_counted_path(self, path: str) -> str:
        while path not in self._resource_counts:
            path = path.rpartition('/')[0]
        return path

    @functools.cached_property
    def _nodes_by_reference(self) -> dict[str | None, 'ResourceNode']:
        return {
            alias: node
            for node in self.nodes.values()
            for alias in node.aliases
        }


class StackNode:
    """One stack of a tree.

    :param parent: the resource that owns the stack; None for the root.
    """

    def __init__(
        self,
        tree: BaseStackTree,
        source: StackSource,
        parent: 'ResourceNode | None',
    ) -> None:
        heat_stack, row = source.heat_stack, source.row
        self.tree = tree
        self.heat_stack = heat_stack
        self.parent = parent
        self.path: str = parent.path if parent else ''
        self.stack_id = row.id if row else None
        self.traversal = source.traversal
        self.batches = source.batches
        #: Set only if the stored stack already has this node's template.
        self.template_id = (
            row.raw_template_id if row and source.is_stored else None
        )
        if row:
            heat_engine.set_stack_id(heat_stack, row)
        names = source.order or sorted(
            heat_stack.defn.enabled_rsrc_names(), key=_get_natural_sort_key
        )
        tree.add_resource_count(len(names), self)
        #: The resources whose condition is true, by name.
        self.nodes = {name: ResourceNode(self, name) for name in names}
        heat_engine.set_node_data(
            heat_stack,
            {name: _LazyNodeData(self.nodes[name]) for name in names},
        )

    def iter_nodes(self) -> Iterator['ResourceNode']:
        """Yield the resources of this and all nested stacks, depth first."""
        for node in self.nodes.values():
            yield from node.iter_nodes()

    def get_output(self, name: str) -> Any:
        """Evaluate one output of the stack."""
        return self.heat_stack.defn.output_definition(name).get_value()


class ResourceNode:
    """One resource of a tree. A property is evaluated only when it is read."""

    def __init__(self, stack_node: StackNode, name: str) -> None:
        self.stack_node = stack_node
        self.name = name
        self.path = f'{stack_node.path}/{name}' if stack_node.path else name
        self.definition = stack_node.heat_stack.defn.resource_definition(name)
        #: ``object`` if the type is unknown.
        self.resource_class = self._find_class()
        self.category = resource_category.get_category(self.resource_class)
        #: The property cache. A caller may add values that Heat has resolved.
        self.resolved_properties: dict[str, Any] = {}
        record_set = stack_node.tree.record_set
        #: The stored versions, first the one that Heat keeps.
        self.records: list[ResourceRecord] = []
        if record_set and stack_node.stack_id:
            self.records = record_set.list_records(
                stack_node.stack_id, name, stack_node.template_id
            )
        if self.path in stack_node.tree.sizes and not stack_node.traversal:
            # A signal scales a group with the properties of its last update.
            self.resolved_properties.update(self.stored_properties)

    def __getitem__(self, name: str) -> Any:
        """Return a property without type conversion; None if it is unset."""
        if name not in self.resolved_properties:
            snippet = self._raw_properties.get(name)
            value = template_values.resolve_snippet(snippet)
            self.resolved_properties[name] = None if value is ... else value
        return self.resolved_properties[name]

    def get_properties(self) -> dict[str, Any]:
        """Return a new dict of all the properties that are set."""
        return {
            name: self[name]
            for name in self._raw_properties
            if self[name] is not None
        }

    @property
    def record(self) -> ResourceRecord | None:
        return self.records[0] if self.records else None

    @property
    def physical_id(self) -> str | None:
        external_id: str | None = self.definition.external_id()
        return external_id or (self.record and self.record.physical_id) or None

    @property
    def is_up_to_date(self) -> bool:
        """Whether Heat has completed the resource for this node's template."""
        record = self.record
        return bool(
            record
            and record.template_id == self.stack_node.template_id
            and record.status == 'COMPLETE'
            and record.action not in ('INIT', 'DELETE')
        )

    @functools.cached_property
    def stored_properties(self) -> dict[str, Any]:
        """The properties of the last successful create or update."""
        record_set, record = self.stack_node.tree.record_set, self.record
        if not (record_set and record):
            return {}
        return record_set.get_properties(record)

    @functools.cached_property
    def change(self) -> Change | None:
        """How the operation changes the existing resource, if predictable."""
        return self.stack_node.tree.predict_change(self)

    @property
    def is_replaced(self) -> bool:
        return self.change is Change.REPLACE

    @functools.cached_property
    def exclusion_reason(self) -> str | None:
        """Why the tree omits the stack of a NESTED resource, if it does."""
        return self.stack_node.tree.find_exclusion_reason(self)

    @functools.cached_property
    def nested_stack(self) -> StackNode | None:
        """The nested stack; None if there is none, or none in the tree yet."""
        if self.category not in resource_category.NESTED or (
            self.exclusion_reason
        ):
            return None
        tree = self.stack_node.tree
        try:
            return StackNode(tree, tree.expand_nested_stack(self), self)
        except InvalidInput:
            raise
        except (exception.HeatException, TypeError, ValueError) as error:
            if not template_values.is_unknown(self.get_properties()):
                raise InvalidInput(f'{self.path}: {error}') from None
            tree.is_partial = True
            return None

    def iter_nodes(self) -> Iterator['ResourceNode']:
        """Yield this resource and all that are nested in it, depth first."""
        yield self
        if self.nested_stack:
            yield from self.nested_stack.iter_nodes()

    @property
    def aliases(self) -> list[str]:
        """Every value by which a template may refer to the resource."""
        stored_ids = [
            stored_id
            for record in self.records
            for stored_id in (
                record.physical_id,
                record.data.get(FORMER_ID_KEY),
            )
        ]
        return [
            self._symbolic_reference,
            *filter(None, [self.physical_id, *stored_ids]),
        ]

    def get_reference(self) -> Any:
        """Return the value of ``get_resource``.

        For a resource that does not exist yet, it is "<PATH>".
        """
        if self.category is ResourceCategory.TEMPLATE and self.nested_stack:
            outputs = self.nested_stack.heat_stack.defn.enabled_output_names()
            if 'OS::stack_id' in outputs:
                return self.nested_stack.get_output('OS::stack_id')
        if self.category in resource_category.GROUPS or not self._is_retained:
            return self.definition.external_id() or self._symbolic_reference
        if heat_engine.has_own_reference(self.resource_class):
            return self._load_resource().FnGetRefId()
        return self.physical_id or self.name

    def get_attribute(self, key: str, *path: Any) -> Any:
        """Return the value of ``get_attr``; UNKNOWN if it is unpredictable."""
        # Only the stored resource has converted its value to its type.
        if self.category is ResourceCategory.VALUE and not (
            self._is_retained
            and self.get_properties() == self.stored_properties
        ):
            return attributes.select_from_attribute(self['value'], path)
        if self.nested_stack and (
            self.category is not ResourceCategory.CHILD_STACK
            or key == 'outputs'
        ):
            return self._get_nested_attribute(self.nested_stack, key, path)
        if not self._is_retained:
            return template_values.UNKNOWN
        resource = self._load_resource()
        if self.category in resource_category.NEVER_REPLACED:
            value = resource.get_stable_attribute(key)
            return attributes.select_from_attribute(value, path)
        return resource.FnGetAtt(key, *path)

    def _get_nested_attribute(
        self, nested_stack: StackNode, key: str, path: tuple[Any, ...]
    ) -> Any:
        """Compute an attribute as Heat's nested stack and group types do."""
        members = nested_stack.nodes
        if key.startswith('resource.'):
            name, *remaining_path = key.split('.', 2)[1:]
            remaining_path += path
            if remaining_path:
                return members[name].get_attribute(*remaining_path)
            return members[name].get_reference()
        if self.category is ResourceCategory.CHILD_STACK:
            if not path:
                names = nested_stack.heat_stack.defn.enabled_output_names()
                return {name: nested_stack.get_output(name) for name in names}
            key, path = path[0], path[1:]
        elif self.category is ResourceCategory.URL_STACK:
            key = key.removeprefix('Outputs.')
        if self.category in resource_category.TEMPLATES:
            output = nested_stack.get_output(key)
            return attributes.select_from_attribute(output, path)
        if key == 'refs':
            references = [node.get_reference() for node in members.values()]
            return attributes.select_from_attribute(references, path)
        if key == 'refs_map':
            return {
                name: node.get_reference() for name, node in members.items()
            }
        if key in ('attributes', 'outputs'):
            return {
                name: node.get_attribute(*path)
                for name, node in members.items()
            }
        if self.category is not ResourceCategory.AUTOSCALING_GROUP:
            return [
                node.get_attribute(key, *path) for node in members.values()
            ]
        if key == 'outputs_list':
            return [node.get_attribute(*path) for node in members.values()]
        if key == 'current_size':
            return len(members)
        return template_values.UNKNOWN

    @property
    def _is_retained(self) -> bool:
        """Whether the resource exists, and is not predicted to be replaced."""
        record = self.record
        if not record or record.action in ('INIT', 'DELETE'):
            return False
        exists = record.physical_id or record.status == 'COMPLETE'
        return bool(exists) and not self.is_replaced

    def _load_resource(self) -> Resource:
        record_set = self.stack_node.tree.record_set
        assert record_set and self.stack_node.stack_id
        return record_set.load_resource(self.stack_node.stack_id, self.name)

    @property
    def _symbolic_reference(self) -> str:
        if self.category in resource_category.GROUPS:
            root_stack_id = self.stack_node.tree.root_stack_id
            return resource_category.build_group_id(root_stack_id, self.path)
        # Heat passes a list to a nested template as comma-separated text.
        return f'<{self.path.replace(",", "%2C")}>'

    @functools.cached_property
    def _raw_properties(self) -> dict[str, Any]:
        raw_properties = heat_engine.get_raw_properties(self.definition)
        if isinstance(raw_properties, dict):
            return raw_properties
        resolved = template_values.resolve_snippet(raw_properties)
        return resolved if isinstance(resolved, dict) else {}

    def _find_class(self) -> Any:
        registry = self.stack_node.heat_stack.env.registry
        # Offline, the types of the cloud's other plugins are unknown.
        with contextlib.suppress(exception.StackValidationFailed):
            return registry.get_class_to_instantiate(
                self.definition.resource_type, resource_name=self.name
            )
        return object


class _LazyNodeData(node_data.NodeData):
    """Resolves Heat's intrinsic functions from a node, on demand."""

    def __init__(self, node: ResourceNode) -> None:
        super().__init__(None, node.name, None, None, {}, 'CREATE', 'COMPLETE')
        self._node = node

    def reference_id(self) -> Any:
        return self._node.get_reference()

    def attribute(self, name: str | tuple[Any, ...]) -> Any:
        key, *path = (name,) if isinstance(name, str) else name
        return self._node.get_attribute(key, *path)

    def attributes(self) -> Any:
        raise LookupError(
            'get_attr without an attribute name cannot be predicted.'
        )


def _get_natural_sort_key(name: str) -> tuple[int, str]:
    """Return a key that sorts "2" before "10"."""
    return (len(name) if name.isdigit() else 0, name)
