"""The private APIs of Nova that the filter uses.

Run as a script, this module prints a JSON list with a message for each one
that the installed Nova lacks or has changed. It needs its own process, because
Nova cannot be imported together with Heat.
"""

import ast
import inspect
import json
import pkgutil
import sys
from pathlib import Path

import pytest

from heat_sched_plugins import filters
from heat_sched_plugins.filters import protocols
from tests.unit.filters.scripts import run_script

FILTERS_DIRECTORY = Path(filters.__file__).parent
ADAPTER_FILES = sorted(
    path.name for path in FILTERS_DIRECTORY.glob('nova*.py')
)

#: By function or class, the parameters that are passed to it, in order.
CALLABLES = {
    'nova.context:get_admin_context': [],
    'nova.context:is_cell_failure_sentinel': ['record'],
    'nova.context:scatter_gather_cells': [
        'context',
        'cell_mappings',
        'timeout',
        'fn',
    ],
    'nova.db.main.api:compute_node_get_all': ['context'],
    'nova.objects:HostMappingList.get_all': ['context'],
    'nova.context:scatter_gather_skip_cell0': ['context', 'fn', 'args'],
    'nova.db.api.api:context_manager.reader.__call__': ['fn'],
    'nova.db.main.api:pick_context_manager_reader': ['f'],
    'nova.objects:Aggregate.create': ['self'],
    'nova.objects:Aggregate.destroy': ['self'],
    'nova.objects:Aggregate.get_by_id': ['context', 'aggregate_id'],
    'nova.objects:Aggregate.update_metadata': ['self', 'updates'],
    'nova.objects:CellMappingList.get_by_disabled': ['context', 'disabled'],
    'nova.objects:HostMappingList.get_by_cell_id': ['context', 'cell_id'],
    'nova.objects:RequestSpec.get_scheduler_hint': ['self', 'hint_name'],
    'nova.objects:InstanceMapping.get_by_instance_uuid': [
        'context',
        'instance_uuid',
    ],
    'nova.objects:RequestSpec.get_by_instance_uuid': [
        'context',
        'instance_uuid',
    ],
    'nova.objects:RequestSpec.reset_forced_destinations': ['self'],
    'nova.scheduler.host_manager:HostManager': [],
    'nova.scheduler.host_manager:HostManager._init_instance_info': ['self'],
    'nova.scheduler.host_manager:HostManager._load_filters': ['self'],
    'nova.scheduler.host_manager:HostManager.get_host_states_by_uuids': [
        'self',
        'context',
        'compute_uuids',
        'spec_obj',
    ],
    'nova.scheduler.filters:BaseHostFilter.filter_all': [
        'self',
        'filter_obj_list',
        'spec_obj',
    ],
    'nova.scheduler.manager:SchedulerManager._get_sorted_hosts': [
        'self',
        'spec_obj',
        'host_states',
        'index',
    ],
    'nova.scheduler.utils:request_is_rebuild': ['spec_obj'],
    'nova.scheduler.weights:HostWeightHandler': [],
    'nova.scheduler.weights:HostWeightHandler.get_matching_classes': [
        'self',
        'loadable_class_names',
    ],
    'nova.scheduler.weights:HostWeightHandler.get_weighed_objects': [
        'self',
        'weighers',
        'obj_list',
        'weighing_properties',
    ],
    'nova.objects:NUMATopologyLimits': [],
    'nova.pci.request:get_alias_from_config': [],
    'nova.pci.stats:PciDeviceStats.apply_requests': [
        'self',
        'requests',
        'provider_mapping',
        'numa_cells',
    ],
    'nova.virt.hardware:numa_fit_instance_to_host': [
        'host_topology',
        'instance_topology',
        'provider_mapping',
        'limits',
        'pci_requests',
        'pci_stats',
    ],
    'nova.virt.hardware:numa_usage_from_instance_numa': [
        'host_topology',
        'instance_topology',
    ],
    'nova.servicegroup:API': [],
    'nova.servicegroup:API.service_is_up': ['self', 'member'],
}

#: By module or object, the attributes that are read.
ATTRIBUTES = {
    'nova.compute.task_states:': """
        MIGRATING REBUILDING REBUILD_BLOCK_DEVICE_MAPPING REBUILD_SPAWNING
        RESIZE_FINISH RESIZE_MIGRATED RESIZE_MIGRATING RESIZE_PREP
        RESIZE_REVERTING SCHEDULING SPAWNING UNSHELVING
    """,
    'nova.compute.vm_states:': 'BUILDING ERROR RESIZED',
    'nova.conf:CONF': 'default_availability_zone host',
    'nova.conf:CONF.filter_scheduler': """
        enabled_filters weight_classes
    """,
    'nova.conf:CONF.workarounds': 'skip_hypervisor_version_check_on_lm',
    'nova.context:': 'CELL_TIMEOUT',
    'nova.db.main.models:ComputeNode': """
        cpu_allocation_ratio cpu_info deleted host host_ip hypervisor_hostname
        hypervisor_type hypervisor_version id local_gb memory_mb numa_topology
        pci_stats ram_allocation_ratio stats supported_instances uuid vcpus
    """,
    'nova.objects:CellMapping': 'name uuid',
    'nova.objects:HostMapping': 'cell_mapping host',
    'nova.context:RequestContext': 'session',
    'nova.db.api.models:Aggregate': 'id name',
    'nova.db.api.models:AggregateHost': 'aggregate_id host',
    'nova.db.api.models:AggregateMetadata': 'aggregate_id key value',
    'nova.db.api.models:BuildRequest': 'created_at instance_uuid',
    'nova.db.api.models:CellMapping': 'id uuid',
    'nova.db.api.models:HostMapping': 'cell_id host',
    'nova.db.api.models:InstanceMapping': """
        cell_id instance_uuid queued_for_delete
    """,
    'nova.db.main.models:Instance': """
        created_at deleted hidden host node task_state updated_at uuid vm_state
    """,
    'nova.db.main.models:Migration': """
        created_at deleted dest_compute instance_uuid migration_type
        source_compute status
    """,
    'nova.db.main.models:Service': """
        binary created_at deleted disabled forced_down host last_seen_up topic
    """,
    'nova.exception:': """
        AggregateNameExists AggregateNotFound PciDeviceRequestFailed
        PciInvalidAlias NotFound
    """,
    'nova.scheduler.request_filter:': 'ALL_REQUEST_FILTERS',
    'nova.objects:Aggregate': 'hosts metadata name',
    'nova.conf:CONF.compute': """
        packing_host_numa_cells_allocation_strategy
    """,
    'nova.db.main.models:PciDevice': """
        compute_node_id deleted dev_type instance_uuid numa_node product_id
        vendor_id
    """,
    'nova.objects:Destination': 'cell host',
    'nova.objects:RequestSpec': """
        availability_zone force_hosts instance_uuid numa_topology pci_requests
        project_id requested_destination scheduler_hints
    """,
}

#: By class, the constructor's arguments and the attributes of an instance.
INSTANCE_ATTRIBUTES = {
    'nova.scheduler.host_manager:HostState': (
        ('host', 'node', 'cell'),
        """
        aggregates cpu_allocation_ratio disk_allocation_ratio free_disk_mb
        free_ram_mb host nodename ram_allocation_ratio total_usable_disk_gb
        total_usable_ram_mb vcpus_total vcpus_used failed_builds
        hypervisor_type hypervisor_version
        """,
    ),
    'nova.scheduler.weights:WeighedHost': (('host', 0), 'obj'),
}


def list_api_names():
    """Return the dotted name of every listed function and attribute."""
    attribute_names = (
        f'{owner}.{name}'
        for owner, names in ATTRIBUTES.items()
        for name in names.split()
    )
    return {
        name.replace(':.', '.').replace(':', '.')
        for name in (*CALLABLES, *attribute_names)
    }


def check_callable(name, expected_parameters):
    """Yield a message if the function is missing or has changed."""
    try:
        signature = inspect.signature(pkgutil.resolve_name(name))
    except (ImportError, AttributeError):
        yield f'{name} is missing.'
        return
    parameters = list(signature.parameters.values())
    count = len(expected_parameters)
    has_new_requirement = any(
        parameter.default is parameter.empty
        and parameter.kind
        not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        for parameter in parameters[count:]
    )
    names = [parameter.name for parameter in parameters[:count]]
    if has_new_requirement or names != expected_parameters:
        yield f'{name} takes {signature}, not {expected_parameters}.'


def check_attributes(owner_name, names, constructor_arguments=None):
    """Yield a message for each attribute that is missing."""
    try:
        owner = pkgutil.resolve_name(owner_name)
        if constructor_arguments is not None:
            owner = owner(*constructor_arguments)
    except (ImportError, AttributeError, TypeError) as error:
        yield f'{owner_name} is missing or has changed: {error}'
        return
    for name in names.split():
        if not hasattr(owner, name):
            yield f'{owner_name} has no attribute {name}.'


def list_nova_references(path):
    """Return the dotted names in Nova that a source file refers to."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                full_name = f'{node.module}.{alias.name}'
                imported[alias.asname or alias.name] = full_name
        elif isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition('.')[0]
                imported[alias.asname or package] = (
                    alias.name if alias.asname else package
                )
    references = set(imported.values())
    for node in nodes:
        if isinstance(node, ast.Attribute):
            root, _, attributes = ast.unparse(node).partition('.')
            if root in imported and '(' not in attributes:
                references.add(f'{imported[root]}.{attributes}')
    return {name for name in references if name.split('.')[0] == 'nova'}


def test_installed_nova_has_every_listed_api():
    assert run_script('test_nova_compatibility') == []


@pytest.mark.parametrize('file_name', ADAPTER_FILES)
def test_every_nova_reference_is_listed(file_name):
    listed_names = list_api_names()
    references = list_nova_references(FILTERS_DIRECTORY / file_name)
    assert references
    unlisted = [
        reference
        for reference in sorted(references)
        if not any(
            f'{name}.'.startswith(f'{reference}.')
            # A method of a column, such as in_(), is SQLAlchemy's.
            or reference.rpartition('.')[0] == name
            for name in listed_names
        )
    ]
    assert unlisted == []


def test_every_host_state_attribute_is_listed():
    _, names = INSTANCE_ATTRIBUTES['nova.scheduler.host_manager:HostState']
    used_names = inspect.get_annotations(protocols.HostState)
    assert set(names.split()) >= {*used_names, 'host', 'nodename'}


def test_only_adapter_files_import_nova():
    importers = [
        str(path.relative_to(FILTERS_DIRECTORY))
        for path in FILTERS_DIRECTORY.rglob('*.py')
        if list_nova_references(path)
    ]
    assert sorted(importers) == sorted(ADAPTER_FILES)


def test_checks_name_missing_or_changed_api():
    for name, parameters in (
        ('json:removed', []),
        ('json:dump', ['obj']),
        ('json:dump', ['fp', 'obj']),
    ):
        (message,) = check_callable(name, parameters)
        assert name in message
    (message,) = check_attributes('json:', 'dump removed')
    assert 'removed' in message


def main():
    from nova import monkey_patch

    monkey_patch.patch(backend='threading')

    from nova import objects

    objects.register_all()
    messages = []
    for name, parameters in CALLABLES.items():
        messages += check_callable(name, parameters)
    for owner_name, names in ATTRIBUTES.items():
        messages += check_attributes(owner_name, names)
    for class_name, (arguments, names) in INSTANCE_ATTRIBUTES.items():
        messages += check_attributes(class_name, names, arguments)
    json.dump(messages, sys.stdout)


if __name__ == '__main__':
    main()
