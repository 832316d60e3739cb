"""Evaluate JSON cases from standard input with Nova's or Cinder's own code.

It runs as a script, because the services' options conflict in one process.
"""

import json
import sys
import types
import uuid


def evaluate_nova_cases(cases):
    """Yield the Placement request and the valid hosts of each server."""
    from nova import objects

    objects.register_all()

    import nova.conf
    import nova.context
    from nova import exception
    from nova.scheduler import filters, request_filter, utils

    create_aggregates(cases['hosts'])
    filters_by_name = {
        filter_class.__name__: filter_class()
        for filter_class in filters.all_filters()
        if filter_class.__name__ in cases['filters']
    }
    states = [build_host_state(host) for host in cases['hosts']]
    # These call Neutron, or read the versions of the compute services.
    prefilters = [
        prefilter
        for prefilter in request_filter.ALL_REQUEST_FILTERS
        if prefilter.__name__
        not in ('remote_managed_ports_filter', 'owner_nova_filter')
    ]
    context = nova.context.RequestContext(is_admin=True)

    for case in cases['servers']:
        for group, name, value in case['options']:
            nova.conf.CONF.set_override(name, value, group)
        spec = objects.RequestSpec(
            flavor=objects.Flavor(name=case['flavor_name'], **case['flavor']),
            image=build_image(case['image']),
            is_bfv=case['boots_from_volume'],
            project_id=case['project'],
            availability_zone=None,
            scheduler_hints={k: [v] for k, v in case['hints'].items()},
            requested_destination=objects.Destination(
                aggregates=None, forbidden_aggregates=None
            ),
        )
        try:
            for prefilter in prefilters:
                prefilter(context, spec)
            candidates = states
        except exception.RequestFilterFailed:
            candidates = []
        request = utils.ResourceRequest.from_request_spec(spec)
        groups = request._rg_by_id.values()
        enabled = [filters_by_name[name] for name in case['filters']]
        image = spec.image.properties.obj_to_primitive()['nova_object.data']
        yield {
            'resources': request.merged_resources(),
            'fallback_resources': utils.ResourceRequest.from_request_spec(
                spec, enable_pinning_translate=False
            ).merged_resources(),
            'required': sorted(request.all_required_traits),
            'root_required': sorted(spec.root_required),
            'forbidden': sorted(
                {t for g in groups for t in g.forbidden_traits}
            ),
            'image': {
                name: str(value)
                for name, value in image.items()
                if value and name != 'traits_required'
            },
            'prefilters': [prefilter.__name__ for prefilter in prefilters],
            'hosts': sorted(
                state.host
                for state in filter_candidates(candidates, spec, request)
                if passes_filters(state, spec, enabled)
            ),
        }


def build_image(image):
    """Return the ``ImageMeta`` of Glance's attributes and properties."""
    from nova import objects

    properties = dict(image)
    attributes = {
        name: properties.pop(name)
        for name in ('id', 'disk_format')
        if name in properties
    }
    return objects.ImageMeta.from_dict(attributes | {'properties': properties})


def build_host_state(host):
    """Return a ``HostState``, with its provider's traits and aggregates."""
    from nova import objects
    from nova.scheduler import host_manager

    state = host_manager.HostState(host['name'], host['name'], uuid.uuid4())
    state.aggregates = [
        objects.Aggregate(metadata=metadata) for metadata in host['aggregates']
    ]
    state.aggregate_uuids = set(map(get_aggregate_uuid, host['aggregates']))
    state.traits = set(host['traits'])
    state.stats = {}
    for key, value in host['capabilities'].items():
        (vars(state) if hasattr(state, key) else state.stats)[key] = value
    return state


def get_aggregate_uuid(metadata):
    """Return the UUID of the one aggregate that has ``metadata``."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(metadata)))


def create_aggregates(hosts):
    """Store the aggregates in an in-memory API database, for prefilters."""
    import nova.conf
    from nova.db.api import api, models

    nova.conf.CONF([], default_config_files=[], default_config_dirs=[])
    api.context_manager.configure(connection='sqlite://')
    models.BASE.metadata.create_all(api.get_engine())
    metadata_by_uuid = {
        get_aggregate_uuid(metadata): metadata
        for host in hosts
        for metadata in host['aggregates']
    }
    with api.context_manager.writer.using(types.SimpleNamespace()) as session:
        for index, (name, metadata) in enumerate(metadata_by_uuid.items(), 1):
            session.add(models.Aggregate(id=index, uuid=name, name=name))
            session.add_all(
                models.AggregateMetadata(aggregate_id=index, key=k, value=v)
                for k, v in metadata.items()
            )


def filter_candidates(states, spec, request):
    """Apply ``member_of`` and ``required`` as Placement does."""
    destination = spec.requested_destination
    member_of = [uuids.split(',') for uuids in destination.aggregates or ()]
    forbidden_aggregates = destination.forbidden_aggregates or ()
    required_traits = spec.root_required | request.all_required_traits
    forbidden_traits = spec.root_forbidden
    return [
        state
        for state in states
        if not any(map(state.aggregate_uuids.isdisjoint, member_of))
        and state.aggregate_uuids.isdisjoint(forbidden_aggregates)
        and state.traits >= required_traits
        and state.traits.isdisjoint(forbidden_traits)
    ]


def passes_filters(state, spec, enabled_filters):
    """Return whether a host passes all of Nova's ``enabled_filters``."""
    try:
        return all(f.host_passes(state, spec) for f in enabled_filters)
    except ValueError:  # A numeric operator with a non-numeric operand.
        return False


def evaluate_cinder_cases(cases):
    """Yield the valid backends of each volume type."""
    from cinder.scheduler.filters import capabilities_filter

    backend_passes = capabilities_filter.CapabilitiesFilter().backend_passes
    for specs in cases['volume_types']:
        yield sorted(
            name
            for name, capabilities in cases['backends'].items()
            if backend_passes(
                types.SimpleNamespace(capabilities=capabilities),
                {'resource_type': {'extra_specs': specs}},
            )
        )


if __name__ == '__main__':
    evaluators = {'nova': evaluate_nova_cases, 'cinder': evaluate_cinder_cases}
    evaluate_cases = evaluators[sys.argv.pop()]
    json.dump(list(evaluate_cases(json.load(sys.stdin))), sys.stdout)
