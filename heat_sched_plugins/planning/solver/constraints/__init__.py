"""The solver's constraint for each policy type, and their registry.

The constraints share no code with the checker or with the policies' own
``compute_shortfall``, so that the checker can detect an error in them.
"""

from collections.abc import Iterable

from heat_sched_plugins.model import policies
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.solver.constraints.affinity import (
    AffinityConstraint,
)
from heat_sched_plugins.planning.solver.constraints.anti_affinity import (
    AntiAffinityConstraint,
)
from heat_sched_plugins.planning.solver.constraints.base import (
    Constraint,
    LinkContext,
)
from heat_sched_plugins.planning.solver.constraints.exclusive import (
    ExclusiveConstraint,
)
from heat_sched_plugins.planning.solver.constraints.pin import PinConstraint
from heat_sched_plugins.planning.solver.constraints.require import (
    RequireConstraint,
)
from heat_sched_plugins.planning.solver.constraints.spread import (
    SpreadConstraint,
)
from heat_sched_plugins.planning.solver.constraints.survive import (
    SurviveConstraint,
)
from heat_sched_plugins.planning.solver.constraints.traffic import (
    TrafficConstraint,
)
from heat_sched_plugins.planning.solver.indexed_problem import IndexedProblem

#: A policy type that affects placement needs one entry here.
CONSTRAINT_CLASSES: dict[type[Policy], type[Constraint]] = {
    policies.Affinity: AffinityConstraint,
    policies.AntiAffinity: AntiAffinityConstraint,
    policies.Spread: SpreadConstraint,
    policies.Survive: SurviveConstraint,
    policies.Exclusive: ExclusiveConstraint,
    policies.Require: RequireConstraint,
    policies.Traffic: TrafficConstraint,
    policies.Pin: PinConstraint,
}


def _get_constraint_class(policy: Policy) -> type[Constraint]:
    try:
        return CONSTRAINT_CLASSES[type(policy)]
    except KeyError:
        raise NotImplementedError(
            f'Policy {policy.path} has the type {policy.type}, which has no '
            f'entry in CONSTRAINT_CLASSES.'
        ) from None


def build_constraints(
    indexed: IndexedProblem, selected_policies: Iterable[Policy]
) -> list[Constraint]:
    """Build and link a constraint for each policy with a non-empty group.

    :raises NotImplementedError: if a policy's type is not registered.
    """
    constraints = [
        _get_constraint_class(policy)(indexed, policy)
        for policy in selected_policies
        if indexed.problem.request.get_leaves(policy.group)
    ]
    context = LinkContext(indexed, constraints)
    for constraint in constraints:
        constraint.link_constraints(context)
    return constraints
