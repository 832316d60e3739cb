"""Adapter that acts on Heat's stacks from a process outside heat-engine."""

import functools
import logging
from typing import Any

import cachetools
from heat.common import context as heat_context
from heat.common import exception, messaging
from heat.common.context import RequestContext
from heat.db import api as db_api
from heat.engine import clients, notification
from heat.engine.resource import Resource
from heat.engine.stack import Stack
from heat.rpc import worker_client
from keystoneauth1 import exceptions as keystone_exceptions
from oslo_config import cfg
from oslo_utils import timeutils

from heat_sched_plugins.exception import ConfigurationError
from heat_sched_plugins.stacks import heat_engine, heat_links
from heat_sched_plugins.stacks.heat_rows import ResourceRow, StackRow


@functools.cache
def _initialize_heat() -> None:
    # Loading Heat's resource types logs a warning for each unsupported one.
    logging.getLogger('heat.engine').setLevel(logging.ERROR)
    messaging.setup()
    clients.initialise()


def get_admin_context() -> RequestContext:
    """Return a new context that can read every project's stacks.

    :raises ConfigurationError: if Heat's database is not configured.
    """
    if not cfg.CONF.database.connection:
        raise ConfigurationError(
            "[database] connection is not set. This command reads Heat's "
            "database and acts as its service user: pass heat-engine's "
            'configuration as --config-file.'
        )
    return heat_context.get_admin_context()


def load_stack(stack_id: str) -> Stack:
    """Load a stack of any project with the admin context."""
    _initialize_heat()
    return Stack.load(get_admin_context(), stack_id)


@cachetools.cached(cachetools.TTLCache(1024, ttl=60))
def get_owner_context(root_stack_id: str) -> RequestContext:
    """Return the context that Heat stored for a stack's deferred operations.

    :raises exception.AuthorizationFailure: if Keystone rejects it.
    """
    context = load_stack(root_stack_id).stored_context()
    try:
        access = context.auth_plugin.get_access(context.keystone_session)
    except (
        keystone_exceptions.Unauthorized,
        keystone_exceptions.Forbidden,
        keystone_exceptions.NotFound,
    ):
        raise exception.AuthorizationFailure from None
    # Heat stores none of these, and oslo.policy rules may refer to them.
    context.roles = access.role_names
    context.user_id = access.user_id
    context.user_domain_id = access.user_domain_id
    context.project_domain_id = access.project_domain_id
    return context


def list_resource_rows(root_stack_id: str) -> list[ResourceRow]:
    """Return the resource rows of a stack tree."""
    pairs = heat_links.list_tree_rows(get_admin_context(), root_stack_id)
    return [row for row, _ in pairs]


def set_resource_state(
    row: ResourceRow, action: str, status: str, reason: str
) -> bool:
    """Store a resource's state, without adding an event.

    :returns: False if an engine has locked the resource, or has changed it
        since ``row`` was read.
    """
    values = {'action': action, 'status': status, 'status_reason': reason}
    return bool(
        db_api.resource_update(
            get_admin_context(), row.id, values, row.atomic_key
        )
    )


def retrigger_resource(
    context: RequestContext, row: ResourceRow, stack_row: StackRow
) -> None:
    """Send a resource's ``check_resource`` message to Heat's engines again.

    Nothing is sent if the current traversal has no sync point for it.

    :param context: the context in which the engine processes the resource.
    :param stack_row: the stack that contains the resource.
    """
    admin_context = get_admin_context()
    traversal_id = stack_row.current_traversal
    if not row.engine_id:
        # Heat measures the stack's timeout from updated_at, so the time for
        # which the resource was deferred does not count.
        values = {'updated_at': timeutils.utcnow()}
        db_api.stack_update(admin_context, stack_row.id, values, traversal_id)
    # The graph identifies a replacement by the ID of the replaced resource.
    for entity_id in filter(None, (row.id, row.replaces)):
        if sync_point := db_api.sync_point_get(
            admin_context, entity_id, traversal_id, True
        ):
            worker_client.WorkerClient().check_resource(
                context,
                row.id,
                traversal_id,
                sync_point.input_data,
                True,
                None,
            )
            return


def find_resource(root_stack: Stack, path: str) -> Resource | None:
    """Return the resource at a path, if it and its nested stack exist."""
    *parent_names, name = path.split('/')
    stack = root_stack
    for parent_name in parent_names:
        has_parent = stack and parent_name in stack
        stack = _load_nested_stack(stack[parent_name]) if has_parent else None
    return stack[name] if stack and name in stack else None


def _load_nested_stack(parent: Resource) -> Stack | None:
    if heat_links.LINKED_STACK_KEY not in parent.data():
        return parent.nested() if parent.has_nested() else None
    if not parent.resource_id:
        return None
    try:
        child = Stack.load(parent.context, parent.resource_id)
    except exception.NotFound:
        return None
    # A resource has only a weak reference to its stack.
    parent.linked_stack = child
    return child


def add_event(
    resource: Resource | None,
    reason: str,
    state: tuple[str, str] | None = None,
) -> None:
    """Add a stack event for the result of ``find_resource``, unless None."""
    if resource is not None:
        heat_engine.add_event(resource, reason, state)


def send_notification(event_type: str, payload: dict[str, Any]) -> None:
    """Publish a notification through Heat's notifier."""
    _initialize_heat()
    level = notification.get_default_level()
    notification.notify(get_admin_context(), event_type, level, payload)
