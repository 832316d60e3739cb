"""Find the root stack, path and running traversal of a Heat resource."""

import json
import threading
from typing import NamedTuple

import cachetools
from heat.common.context import RequestContext
from heat.engine.resource import Resource

from heat_sched_plugins.model.group_ids import GROUP_ID_PREFIX
from heat_sched_plugins.stacks import heat_db, heat_engine
from heat_sched_plugins.stacks.heat_db import Traversal

_SCHEDULER_TYPE_PREFIX = 'OS::Scheduler::'
_URL_STACK_TYPE = 'AWS::CloudFormation::Stack'


class ResourceLocator:
    """The position of a resource in its stack tree.

    Heat gives a resource only its own stack, so the ancestors are read from
    Heat's database.
    """

    def __init__(self, resource: Resource) -> None:
        self._context = resource.context
        names = [resource.name]
        for stack in heat_engine.iter_parent_stacks(resource.stack):
            # The new stacks of a preview exist only in memory.
            if stack.id or not stack.parent_resource_name:
                break
            names.append(stack.parent_resource_name)
        self._stack = stack
        #: The nearest stored stack first, the root last.
        self._rows = list(heat_db.iter_ancestor_rows(self._context, stack.id))
        names += [row.parent_resource_name for row in self._rows[:-1]]
        self.path = '/'.join(reversed(names))
        #: Empty for a stack that is only being validated.
        self.root_stack_id: str = self._rows[-1].id if self._rows else ''
        #: By ID, the path of each linked child stack that contains the
        #: resource, nearest first.
        self.child_stack_paths = {
            row.id: self.path.rsplit('/', len(names) - depth)[0]
            for depth, row in reversed(list(enumerate(self._rows[::-1])))
            if depth and not row.nested_depth
        }

    def get_traversal(self) -> Traversal | None:
        """Read the traversal that is now building the resource.

        :returns: None if that traversal has failed.
        """
        rows = list(heat_db.iter_ancestor_rows(self._context, self._stack.id))
        for row in rows:
            # A group stays COMPLETE while a signal scales its nested stack.
            if not heat_db.is_parent_resource_in_progress(self._context, row):
                return heat_db.get_running_traversal(row)
        return None

    def get_root_update(self) -> Traversal | None:
        """Return the running update of the root stack, if there is one."""
        if not self._rows:
            return None
        return heat_db.get_running_update(self._rows[-1])

    def get_outermost_traversal(self) -> Traversal | None:
        """Return the traversal of the outermost ancestor that is building."""
        traversals = map(heat_db.get_running_traversal, reversed(self._rows))
        return next(filter(None, traversals), None)

    def may_have_groups(self) -> bool:
        """Return False if the tree certainly defines and joins no group."""
        if self.child_stack_paths or not self._rows:
            return bool(self._rows)
        root, nested = self._rows[-1], self._rows[:-1]
        mentions = _scan_template(self._context, root.raw_template_id)
        # The content of a TemplateURL is not among the root's sources.
        return mentions.has_scheduler_types or (
            mentions.has_url_stacks
            and any(
                _scan_template(
                    self._context, row.raw_template_id
                ).has_scheduler_types
                for row in nested
            )
        )


def mentions_scheduler_types(*sources: object) -> bool:
    """Return whether the sources name an OS::Scheduler type or a group ID.

    The targets of the global aliases count as sources.

    :param sources: a template, its environment and its files, unparsed.
    """
    aliases = heat_engine.list_global_alias_targets()
    text = json.dumps([sources, aliases], default=str)
    return _SCHEDULER_TYPE_PREFIX in text or GROUP_ID_PREFIX in text


class _Mentions(NamedTuple):
    has_scheduler_types: bool
    has_url_stacks: bool


@cachetools.cached(
    # The ID of a deleted template is reused, so an entry must not outlive it.
    cachetools.TTLCache(1024, ttl=600),
    key=lambda context, template_id: (context.request_id, template_id),
    lock=threading.Lock(),
)
def _scan_template(context: RequestContext, template_id: int) -> _Mentions:
    sources = heat_db.load_template_sources(context, template_id)
    return _Mentions(
        mentions_scheduler_types(*sources), _URL_STACK_TYPE in str(sources)
    )
