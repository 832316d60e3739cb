"""Build and store assignments for tests."""

from heat_sched_plugins.db import assignment_store, engine
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.model.cloud import Kind


def build_assignment(path, host='h1', state=AssignmentState.PLACED, **values):
    """Return an unsaved server assignment of the root stack 'stack'."""
    is_placed = state is AssignmentState.PLACED
    defaults = {
        'root_stack_id': 'stack',
        'project_id': 'project',
        'kind': Kind.SERVER,
        'domains': {'host': host},
        'member': {},
        'resource_uuid': f'resource-{path}',
        'physical_id': f'server-{path}' if is_placed else None,
    }
    return Assignment(path=path, host=host, state=state, **defaults | values)


def store_assignment(path, state, **values):
    """Build an assignment, insert it and return it."""
    assignment = build_assignment(path, state=state, **values)
    engine.replace_rows(assignment)
    return assignment


def get_assignment(path):
    """Read the only assignment at ``path``."""
    [assignment] = assignment_store.list_by_path('stack', path)
    return assignment


def get_states():
    """Read the state of each assignment, by path."""
    return {a.path: a.state for a in assignment_store.list_by_stack('stack')}
