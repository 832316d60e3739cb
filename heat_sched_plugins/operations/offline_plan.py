"""Load and validate a template with Heat's engine, without any service."""

import collections
import contextlib
import graphlib
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence

from heat.common import environment_util, exception
from heat.common.context import RequestContext
from heat.engine import environment, function, resources
from heat.engine.stack import Stack
from heat.engine.template import Template
from heatclient.common import utils
from oslo_config import cfg

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import Catalog, Flavor
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.operations import template_files
from heat_sched_plugins.operations.template_files import translate_errors
from heat_sched_plugins.resources import mapping
from heat_sched_plugins.stacks import (
    create_checks,
    heat_engine,
    member_specs,
    template_values,
)
from heat_sched_plugins.stacks.name_resolver import (
    Image,
    NovaServerGroup,
    Snapshot,
    Volume,
    VolumeType,
)
from heat_sched_plugins.stacks.nodes import ResourceNode, StackNode
from heat_sched_plugins.stacks.region_groups import RegionDefinitions
from heat_sched_plugins.stacks.request_builder import RequestBuilder
from heat_sched_plugins.stacks.resource_category import (
    GROUPS,
    NESTED,
    PLACEABLE,
    ResourceCategory,
)
from heat_sched_plugins.stacks.tree import StackTree

#: Each cloud sets Heat's limits itself, so the offline ones are permissive.
_HEAT_OPTIONS = {
    'max_resources_per_stack': -1,
    'max_nested_stack_depth': 32,
    'max_template_size': template_files.MAX_FILE_BYTES,
    # The plugins on this machine may differ from the cloud's.
    'plugin_dirs': [],
}

#: A type with any other prefix may belong to one of the cloud's plugins.
_KNOWN_TYPE_PREFIXES = (
    'os::scheduler::',
    'os::nova::',
    'os::heat::',
    'os::cinder::',
)

_VALIDATED_CATEGORIES = PLACEABLE | GROUPS | NESTED | {ResourceCategory.POLICY}
_SIZED_CATEGORIES = {
    ResourceCategory.HEAT_RESOURCE_GROUP,
    ResourceCategory.AUTOSCALING_GROUP,
}


class CatalogNameResolver:
    """A ``NameResolver`` for a cloud file, in which images are optional."""

    def __init__(
        self, catalog: Catalog, source: str = 'the cloud file'
    ) -> None:
        self._catalog = catalog
        self._source = source

    def get_flavor(self, name: str) -> Flavor:
        flavors = self._catalog.flavors
        if name not in flavors:
            raise LookupError(
                f'{self._source} has no flavor {name}; it has '
                f'{format_names(flavors) or "none"}'
            )
        return flavors[name]

    def get_image_properties(self, name: str) -> Mapping[str, str]:
        return self._catalog.images.get(name, {})

    def get_image(self, name: str) -> Image:
        return Image.from_document(name, self._catalog.images.get(name, {}))

    def get_volume_type(self, name: str | None) -> VolumeType:
        types = self._catalog.volume_types
        if name and types and name not in types:
            raise LookupError(
                f'{self._source} has no volume type {name}; it has '
                f'{format_names(types)}'
            )
        return VolumeType(name, types.get(name or '', {}))

    def get_port(self, name: str) -> Mapping[str, object]:
        raise LookupError(name)

    def get_physical_network(self, name: str) -> str | None:
        return self._catalog.physical_networks.get(name)

    def get_server_group(self, group_id: str) -> NovaServerGroup:
        raise LookupError(group_id)

    def get_volume(self, volume_id: str) -> Volume:
        raise LookupError(volume_id)

    def get_snapshot(self, snapshot_id: str) -> Snapshot:
        raise LookupError(snapshot_id)


def load_stack_tree(
    template_path: str,
    environment_paths: Sequence[str] = (),
    parameters: Mapping[str, str] | None = None,
    levels: Collection[str] = (),
    keeps_config: bool = False,
) -> StackTree:
    """Read the files as the ``openstack`` client does, and validate them.

    :param levels: the topology levels of the cloud file.
    :param keeps_config: the caller has loaded Heat's configuration.
    :raises InvalidInput: with the name of the invalid file.
    """
    _initialize_engine(keeps_config)
    with translate_errors(template_path):
        stack = _build_root_stack(
            template_path, environment_paths, parameters or {}
        )
        tree = StackTree(stack, is_offline=True)
        tree.levels = levels
        _validate_stack(tree.root, template_path)
    return tree


def get_warnings(tree: StackTree) -> Iterator[str]:
    """Yield a warning for each type and template that is unknown offline."""
    paths_by_type = collections.defaultdict(list)
    for node in tree.nodes.values():
        if node.resource_class is object:
            paths_by_type[node.definition.resource_type].append(node.path)
        elif (
            node.exclusion_reason
            and node.category is ResourceCategory.URL_STACK
        ):
            yield f'The plan omits {node.path}: {node.exclusion_reason}.'
    if members := RegionDefinitions(tree).members:
        yield (
            f'The plan omits {format_names(members)}: a policy selects their '
            f'regions, and a cloud file describes only one.'
        )
    for type_name, paths in paths_by_type.items():
        yield (
            f'The type {type_name} is unknown, so the plan omits '
            f'{format_names(paths)}. If an environment defines it, add -e.'
        )


def validate_creates(
    builder: RequestBuilder, resolver: CatalogNameResolver
) -> list[str]:
    """Apply ``create_checks``, and warn of those that need a live cloud.

    :raises InvalidInput: if Nova or Cinder would reject a member.
    """
    zero_disk_paths = []
    for path, member in builder.members.items():
        node = builder.tree.nodes[path]
        if not node.physical_id:
            create_checks.validate_create(node, member, resolver)
            if create_checks.needs_zero_disk_permission(member):
                zero_disk_paths.append(path)
    if not zero_disk_paths:
        return []
    return [
        f'By default, Nova lets only administrators boot from an image on a '
        f'flavor whose disk is 0, as for {format_names(zero_disk_paths)}.'
    ]


@contextlib.contextmanager
def prefix_errors(source: str) -> Iterator[None]:
    """Add a file's name to an error that names only a resource."""
    with translate_errors(source):
        try:
            yield
        except InvalidInput as error:
            raise InvalidInput(f'{source}: {error}') from None


class _AcceptAllConstraint:
    """Replaces each custom constraint that would call a service."""

    def validate(self, value: object, context: object) -> bool:
        return True


def _initialize_engine(keeps_config: bool) -> None:
    logging.getLogger('heat').setLevel(logging.CRITICAL)
    if not keeps_config:
        cfg.CONF(
            [], default_config_files=[], default_config_dirs=[], use_env=False
        )
    for name, value in _HEAT_OPTIONS.items():
        cfg.CONF.import_opt(name, 'heat.common.config')
        cfg.CONF.set_override(name, value)
    registry = resources.global_env()
    for name, resource_class in mapping.resource_mapping().items():
        registry.register_class(name, resource_class)
    for name, constraint in list(registry.constraints.items()):
        if not constraint.__module__.startswith('heat.engine.constraint.'):
            registry.register_constraint(name, _AcceptAllConstraint)


def _build_root_stack(
    path: str, environment_paths: Sequence[str], parameters: Mapping[str, str]
) -> Stack:
    files, content = template_files.read_template(path)
    # By parameter name, the last environment that sets it.
    default_sources: dict[str, str] = {}
    value_sources: dict[str, str] = {}
    for environment_path in environment_paths:
        environment_files, sections = template_files.read_environment(
            environment_path
        )
        files |= environment_files
        for sources, section in (
            (default_sources, 'parameter_defaults'),
            (value_sources, 'parameters'),
        ):
            sources |= dict.fromkeys(
                sections.get(section, ()), environment_path
            )
    urls = list(map(utils.normalise_file_path_to_url, environment_paths))
    template = Template(content, files=files)
    merged = environment.Environment({}).env_as_dict()
    schemata = template.all_param_schemata(files)
    with translate_errors(', '.join(environment_paths)):
        environment_util.merge_environments(urls, files, merged, schemata)
    merged['parameters'].update(parameters)
    template.env = environment.Environment(merged)
    context = RequestContext(is_admin=False, project_id='offline')
    stack = heat_engine.build_unsaved_stack(context, 'plan', template)
    template.validate()
    value_sources |= dict.fromkeys(parameters, '-P')
    declared = stack.parameters.params
    for name, source in (default_sources | value_sources).items():
        with translate_errors(source):
            if name in declared:
                declared[name].validate(context=context)
            elif name in value_sources:
                raise exception.UnknownUserParameter(key=name)
    stack.parameters.validate(context=context)
    template.conditions(stack).validate()
    return stack


def _validate_stack(stack_node: StackNode, source: str) -> None:
    """Validate a stack and its nested stacks.

    :param source: the file that declares the stack's resources.
    """
    with prefix_errors(source):
        for name in stack_node.nodes:
            # Heat's own check is in the constructor of a resource.
            if '/' in name:
                raise InvalidInput(f'the resource name {name!r} contains "/".')
        _validate_dependencies(stack_node)
    for node in stack_node.nodes.values():
        # A nested stack is expanded only after its parent is validated.
        with prefix_errors(source):
            _validate_resource(node)
        if node.nested_stack:
            _validate_stack(node.nested_stack, _get_source(node) or source)


def _get_source(node: ResourceNode) -> str | None:
    """Return the file of a nested template, or None for a generated stack."""
    if node.category is not ResourceCategory.TEMPLATE:
        return None
    resource_info = node.stack_node.heat_stack.env.get_resource_info(
        node.definition.resource_type,
        resource_name=node.name,
        registry_type=environment.TemplateResourceInfo,
    )
    return str(resource_info.template_name)


def _validate_dependencies(stack_node: StackNode) -> None:
    required_names = {}
    # Called once, since each call translates the whole template.
    declared = stack_node.heat_stack.defn.all_rsrc_names()
    for name, node in stack_node.nodes.items():
        required_names[name] = heat_engine.get_required_names(
            node.definition, excluded_property='members'
        )
        for undeclared in required_names[name] - declared:
            raise InvalidInput(
                f'{node.path} depends on {undeclared}, which is not a '
                f'resource.'
            )
    try:
        graphlib.TopologicalSorter(required_names).prepare()
    except graphlib.CycleError as error:
        cycle = ' depends on '.join(
            stack_node.nodes[name].path for name in error.args[1][::-1]
        )
        raise InvalidInput(f'The resources form a cycle: {cycle}.') from None


def _validate_resource(node: ResourceNode) -> None:
    """Validate a resource that affects placement, without any service."""
    if node.resource_class is object:
        _validate_unknown_type(node)
    with translate_errors(node.path):
        member_specs.validate_sizes(node)
    if node.category not in _VALIDATED_CATEGORIES:
        return
    _validate_parameters(node)
    if node.category is not ResourceCategory.TEMPLATE:
        _validate_property_names(node, node.resource_class.properties_schema)
    elif node.nested_stack:
        nested_template = node.nested_stack.heat_stack.t
        _validate_property_names(node, nested_template.param_schemata())
    if node.category in _SIZED_CATEGORIES and not template_values.is_unknown(
        properties := node.get_properties()
    ):
        with translate_errors(node.path):
            heat_engine.build_unsaved_resource(
                node.stack_node.heat_stack, node.definition, properties
            ).properties.validate()
    if node.category in NESTED:
        with translate_errors(node.path):
            _ = node.nested_stack


def _validate_unknown_type(node: ResourceNode) -> None:
    type_name = str(node.definition.resource_type)
    registry = node.stack_node.heat_stack.env.registry
    aliases = registry.iterable_by(type_name, node.name)
    for name in (*(str(alias.value) for alias in aliases), type_name):
        if name.lower().startswith(_KNOWN_TYPE_PREFIXES):
            raise InvalidInput(
                f'{node.path}: there is no resource type {name}.'
            )


def _validate_property_names(
    node: ResourceNode, allowed: Collection[str]
) -> None:
    for name in node.get_properties():
        if name not in allowed:
            raise InvalidInput(
                f'{node.path}: unknown property {name}; the allowed ones are '
                f'{", ".join(sorted(allowed)) or "none"}.'
            )


def _validate_parameters(node: ResourceNode) -> None:
    try:
        function.resolve(heat_engine.get_raw_properties(node.definition))
    except exception.UserParameterMissing as error:
        raise InvalidInput(f'{node.path}: {error}') from None
    except Exception:
        return  # The cause may be a value that is not known yet.
