"""Validate and admit the stack that one Heat API request proposes."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent import futures

from heat.common import exception
from heat.engine.resource import Resource
from heat.engine.stack import Stack
from oslo_config import cfg
from oslo_log import log

from heat_sched_plugins import conf
from heat_sched_plugins.conductor import operation_admission
from heat_sched_plugins.conductor.operation_admission import AdmittedOperation
from heat_sched_plugins.conductor.placement_status import PlacementStatus
from heat_sched_plugins.conductor.region_plans import RegionPlan
from heat_sched_plugins.exception import ConfigurationError, HeatSchedError
from heat_sched_plugins.leases.plan_hooks import LEASE_HOOKS
from heat_sched_plugins.stacks import heat_engine, heat_links
from heat_sched_plugins.stacks.group_definitions import GroupDefinitions
from heat_sched_plugins.stacks.heat_rows import ResourceRow
from heat_sched_plugins.stacks.nodes import ResourceNode
from heat_sched_plugins.stacks.tree import StackTree

LOG = log.getLogger(__name__)

#: The fraction of the API call's RPC timeout that admission may take.
_TIMEOUT_FRACTION = 0.6


class RequestValidationCache:
    """The validation state that the resources of one API request share."""

    def __init__(self) -> None:
        self._stack: Stack | None = None
        self._admission: futures.Future[AdmittedOperation | None] | None = None
        #: Whether the request is a preview with a predicted placement.
        self.is_previewed = False
        #: By stack name, the OS::Heat::Stack to which the stack is linked.
        self._owners: dict[str, ResourceRow | None] = {}

    def validate_if_linked(self, resource: Resource) -> None:
        """Call ``validate_tree`` if the request is for a linked child."""
        *_, stack = heat_engine.iter_parent_stacks(resource.stack)
        if not stack.nested_depth and self._find_owner(stack):
            self.validate_tree(resource)

    def validate_tree(self, resource: Resource) -> None:
        """Validate the resource's whole stack tree, once for each request.

        Heat validates an update before it stores or changes anything, so an
        update is also admitted here.

        :raises exception.StackValidationFailed: if the tree is invalid, or the
            update is rejected.
        """
        *_, stack = heat_engine.iter_parent_stacks(resource.stack)
        # A nested stack has already been validated as a part of its root.
        if stack.nested_depth or stack is self._stack:
            return
        # So has a linked child, unless the request is not its parent's.
        owner = self._find_owner(stack)
        if owner and owner.status == 'IN_PROGRESS':
            return
        self._stack = stack
        with _translate_errors():
            if not cfg.CONF.convergence_engine:
                raise ConfigurationError(
                    "Groups require Heat's convergence engine, but the "
                    'option convergence_engine is false.'
                )
            if heat_engine.get_updated_stack_id(stack):
                self._admit_update(stack)
            else:
                tree = StackTree(heat_engine.copy_stack(stack))
                GroupDefinitions(tree, conf.get_visible_levels())

    def run_preview(self) -> None:
        """Predict the placement, if this request has validated a stack.

        Call it when Heat formats a resource: only a preview does that in the
        same request as validation.
        """
        if self._stack is not None:
            with _translate_errors():
                self.is_previewed = bool(self.predicted_status)

    @functools.cached_property
    def predicted_status(self) -> PlacementStatus | None:
        admitted = self._start_admission().result()
        return admitted.predict_status() if admitted else None

    def get_predicted_regions(self) -> RegionPlan | None:
        """Return the region plan of a preview."""
        admitted = self._start_admission().result()
        return admitted.regions if admitted else None

    def find_node(self, path: str) -> ResourceNode | None:
        """Return a resource as the admission of this request predicts it."""
        with _translate_errors():
            admitted = self._admission.result() if self._admission else None
        return admitted.tree.nodes.get(path) if admitted else None

    def _find_owner(self, stack: Stack) -> ResourceRow | None:
        if stack.name not in self._owners:
            self._owners[stack.name] = heat_links.find_owner_row(
                stack.context,
                stack.tenant_id,
                stack.name,
                heat_engine.get_updated_stack_id(stack),
            )
        return self._owners[stack.name]

    def _admit_update(self, stack: Stack) -> None:
        timeout = cfg.CONF.rpc_response_timeout * _TIMEOUT_FRACTION
        try:
            # The future keeps the error, so a dry run is still rejected.
            with operation_admission.skip_admission_at_limit(stack.name):
                self._start_admission().result(timeout)
        except TimeoutError:
            # Waiting longer would time out the API call, although the update
            # would then run.
            LOG.warning(
                'Admission of stack %s took over %.0f s. The update starts, '
                'and is planned before it creates or replaces any member.',
                stack.name,
                timeout,
            )

    def _start_admission(self) -> futures.Future[AdmittedOperation | None]:
        if not self._admission:
            stack = self._stack
            assert stack is not None
            executor = futures.ThreadPoolExecutor(1, 'heat-sched-admission')
            self._admission = executor.submit(
                lambda: operation_admission.admit_operation(
                    stack.context,
                    LEASE_HOOKS,
                    StackTree.from_proposed_stack(stack),
                )
            )
            executor.shutdown(wait=False)
        return self._admission


def get_validation_cache(resource: Resource) -> RequestValidationCache:
    """Return the cache of the API request that loaded ``resource``."""
    cache: RequestValidationCache = resource.context.cache(
        RequestValidationCache
    )
    return cache


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except HeatSchedError as error:
        raise exception.StackValidationFailed(message=str(error)) from None
