"""The private APIs of Heat that this package uses exist in the installed Heat.

Each test's ID is the name that a Heat release has removed or changed. This
module also runs against older releases, so it imports no test fixture.
"""

import ast
import inspect
import pkgutil
from pathlib import Path

import pytest
from heat.db import models

import heat_sched_plugins
from heat_sched_plugins.resources import mapping
from heat_sched_plugins.stacks import heat_rows

PACKAGE_DIRECTORY = Path(heat_sched_plugins.__file__).parent

DB_API = 'heat.db.api'
RESOURCE = 'heat.engine.resource.Resource'
TYPES = 'heat.engine.resources.openstack'
SERVER = f'{TYPES}.nova.server.Server'
VOLUME = f'{TYPES}.cinder.volume.CinderVolume'
REMOTE_STACK = f'{TYPES}.heat.remote_stack.RemoteStack'
CHAIN = f'{TYPES}.heat.resource_chain.ResourceChain'
SCALING_GROUP = f'{TYPES}.heat.autoscaling_group.AutoScalingResourceGroup'

#: The leading parameters of each function that is called. Heat may add
#: optional parameters after them.
CALLED_FUNCTIONS = {
    f'{DB_API}.raw_template_files_get': 'context files_id',
    f'{DB_API}.resource_data_get': 'context resource_id key',
    f'{DB_API}.resource_data_set': 'context resource_id key value',
    f'{DB_API}.resource_get_all_active_by_stack': 'context stack_id',
    f'{DB_API}.resource_get_all_by_physical_resource_id': (
        'context physical_resource_id'
    ),
    f'{DB_API}.resource_get_all_by_root_stack': 'context stack_id',
    f'{DB_API}.resource_get_all_by_stack': 'context stack_id filters',
    f'{DB_API}.resource_update': 'context resource_id values atomic_key',
    f'{DB_API}.stack_get': 'context stack_id show_deleted eager_load',
    f'{DB_API}.stack_get_all': (
        'context limit sort_keys marker sort_dir filters show_deleted '
        'show_nested show_hidden'
    ),
    f'{DB_API}.stack_get_status': 'context stack_id',
    f'{DB_API}.stack_update': 'context stack_id values exp_trvsl',
    f'{DB_API}.sync_point_get': 'context entity_id traversal_id is_update',
    'heat.objects.raw_template.RawTemplate.get_by_id': 'context template_id',
    'heat.objects.resource_properties_data.ResourcePropertiesData.get_by_id': (
        'context id'
    ),
    'heat.objects.stack.Stack.get_by_id': 'context stack_id kwargs',
    'heat.rpc.client.EngineClient.list_stack_resources': 'ctxt stack_identity',
    'heat.rpc.worker_client.WorkerClient.check_resource': (
        'ctxt resource_id current_traversal data is_update adopt_stack_data'
    ),
    'heat.engine.clients.os.nova.NovaClientPlugin._get_args': 'version',
    'heat.engine.node_data.NodeData.__init__': (
        'primary_key resource_name uuid reference_id attributes action status'
    ),
    'heat.engine.resources.stack_resource.StackResource._parse_nested_stack': (
        'stack_name child_template child_params'
    ),
    f'{RESOURCE}._add_event': 'action status reason',
    f'{RESOURCE}._update_stored_properties': '',
    f'{RESOURCE}.load': 'context resource_id current_traversal is_update data',
    f'{RESOURCE}.lock': 'engine_id',
    f'{RESOURCE}.preview_update': (
        'after before after_props before_props prev_resource'
    ),
    f'{RESOURCE}.store': 'set_metadata lock',
    f'{CHAIN}._build_resource_definition': 'resource_name resource_type',
    f'{CHAIN}._resource_names': 'resource_types',
    f'{SCALING_GROUP}._get_resource_definition': '',
    f'{SCALING_GROUP}._group_data': '',
    f'{SCALING_GROUP}._nested_output_defns': (
        'resource_names get_attr_fn get_res_fn'
    ),
    f'{SERVER}._data_get_ports': '',
}

#: All the parameters of each method that a resource class overrides, and that
#: is private or is not in Heat's plugin guide.
OVERRIDDEN_METHODS = {
    f'{REMOTE_STACK}._prepare_region_context': '',
    f'{RESOURCE}._needs_update': (
        'after before after_props before_props prev_resource '
        'check_init_complete'
    ),
    f'{RESOURCE}._resolve_attribute': 'name',
    f'{RESOURCE}.action_handler_task': 'action args action_prefix',
    f'{RESOURCE}.add_explicit_dependencies': 'deps',
    f'{RESOURCE}.calc_update_allowed': 'props',
    f'{RESOURCE}.required_by': '',
    f'{RESOURCE}.state_set': 'action status reason lock',
    f'{RESOURCE}.update_convergence': (
        'template_id new_requires engine_id timeout new_stack '
        'progress_callback'
    ),
    f'{RESOURCE}.update_template_diff_properties': 'after_props before_props',
    f'{SCALING_GROUP}._create_template': (
        'num_instances num_replace template_version'
    ),
    f'{SCALING_GROUP}._replace': 'min_in_service batch_size pause_sec',
    f'{SCALING_GROUP}.adjust': (
        'adjustment adjustment_type min_adjustment_step cooldown'
    ),
    f'{SCALING_GROUP}.resize': 'capacity',
    f'{SCALING_GROUP}.rpc_client': '',
    f'{SERVER}._build_block_device_mapping': 'bdm',
    f'{SERVER}._build_block_device_mapping_v2': 'bdm_v2',
    f'{SERVER}._scheduler_hints': 'scheduler_hints',
    f'{SERVER}.parse_live_resource_data': 'resource_properties resource_data',
    f'{SERVER}.restore_prev_rsrc': 'convergence',
    f'{VOLUME}._create_arguments': '',
    f'{VOLUME}._scheduler_hints': 'scheduler_hints',
}

#: The attributes that are read or written, each set by its class's __init__.
INSTANCE_ATTRIBUTES = [
    'heat.engine.environment.ResourceRegistry._registry',
    'heat.engine.parent_rsrc.ParentResourceProxy._stack_ref',
    'heat.engine.rsrc_defn.ResourceDefinition._depends',
    'heat.engine.rsrc_defn.ResourceDefinition._metadata',
    'heat.engine.rsrc_defn.ResourceDefinition._properties',
    'heat.engine.rsrc_defn.ResourceDefinition._update_policy',
    'heat.engine.service.ThreadGroupManager.groups',
    'heat.engine.stack.Stack.in_convergence_check',
    'heat.engine.stack.Stack.thread_group_mgr',
    'heat.engine.stk_defn.StackDefinition._resource_data',
    f'{REMOTE_STACK}._local_context',
    f'{REMOTE_STACK}._region_name',
    f'{RESOURCE}._calling_engine_id',
    f'{RESOURCE}._stored_properties_data',
    f'{RESOURCE}.abandon_in_progress',
    f'{RESOURCE}.old_template_id',
]

MODULE_ATTRIBUTES = [
    'heat.engine.check_resource.CancelOperation',
    'heat.rpc.api.RES_NAME',
    'heat.rpc.api.RES_STATUS',
]

COLUMNS = [
    *(f'Stack.{name}' for name in heat_rows.StackRow.__annotations__),
    *(f'Resource.{name}' for name in heat_rows.ResourceRow.__annotations__),
    *(
        f'ResourceData.{name}'
        for name in heat_rows.ResourceDataRow.__annotations__
    ),
    'RawTemplate.files_id',
    'RawTemplateFiles.files',
    'SyncPoint.input_data',
]

LISTED_NAMES = {
    path.rpartition('.')[2]
    for path in (*CALLED_FUNCTIONS, *OVERRIDDEN_METHODS, *INSTANCE_ATTRIBUTES)
}


def resolve_name(path):
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError) as error:
        pytest.fail(f'{path} is missing: {error}', pytrace=False)


def list_parameters(path):
    parameters = inspect.signature(resolve_name(path)).parameters
    return [value for name, value in parameters.items() if name != 'self']


def is_optional(parameter):
    return parameter.default is not parameter.empty or parameter.kind in (
        parameter.VAR_POSITIONAL,
        parameter.VAR_KEYWORD,
    )


def is_private(name):
    return name.startswith('_') and not name.startswith('__')


def is_own_class(class_):
    return class_.__module__.startswith('heat_sched_plugins.')


def iter_attribute_nodes(pattern):
    for path in PACKAGE_DIRECTORY.glob(pattern):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute):
                yield node


@pytest.mark.parametrize('path', CALLED_FUNCTIONS)
def test_called_function_accepts_the_arguments(path):
    expected = CALLED_FUNCTIONS[path].split()
    parameters = list_parameters(path)
    names = [parameter.name for parameter in parameters]
    assert names[: len(expected)] == expected, f'{path} now takes {names}'
    assert all(map(is_optional, parameters[len(expected) :])), (
        f'{path} has a new required parameter: {names}'
    )


@pytest.mark.parametrize('path', OVERRIDDEN_METHODS)
def test_overridden_method_has_the_same_parameters(path):
    names = [parameter.name for parameter in list_parameters(path)]
    expected = OVERRIDDEN_METHODS[path].split()
    assert names == expected, f'{path} now takes {names}'


@pytest.mark.parametrize('path', INSTANCE_ATTRIBUTES)
def test_instance_attribute_is_initialized(path):
    class_path, _, name = path.rpartition('.')
    constructor = inspect.unwrap(resolve_name(class_path).__init__)
    assert name in constructor.__code__.co_names, f'{path} is missing'


@pytest.mark.parametrize('path', MODULE_ATTRIBUTES)
def test_module_attribute_exists(path):
    resolve_name(path)


@pytest.mark.parametrize('path', COLUMNS)
def test_database_model_has_the_column(path):
    model_name, _, column = path.partition('.')
    assert hasattr(getattr(models, model_name), column), f'{path} is missing'


def test_adapters_use_only_listed_names():
    used = set()
    for node in iter_attribute_nodes('stacks/heat_*.py'):
        owner = ast.unparse(node.value)
        if owner == 'db_api' or (is_private(node.attr) and owner != 'self'):
            used.add(node.attr)
    assert used - LISTED_NAMES == set()


@pytest.mark.parametrize('type_name', mapping.resource_mapping())
def test_resource_class_shares_only_listed_private_names(type_name):
    """A name that is not listed may be an accidental collision with Heat's."""
    own_names, heat_names = set(), set()
    for class_ in mapping.resource_mapping()[type_name].__mro__:
        names = own_names if is_own_class(class_) else heat_names
        names.update(vars(class_))
        for value in vars(class_).values():
            if inspect.isfunction(value):
                # This includes the attributes that the method reads or sets.
                names.update(inspect.unwrap(value).__code__.co_names)
    shared = set(filter(is_private, own_names & heat_names))
    assert shared - LISTED_NAMES == set()
