"""Filter hosts for each member, as Nova's and Cinder's schedulers would.

A backend then has to consider only capacity and the policies.
"""

from heat_sched_plugins.planning.matching.blazar_filter import (
    get_flavor_reservation,
)
from heat_sched_plugins.planning.matching.instance_limits import (
    add_build_limits,
)
from heat_sched_plugins.planning.matching.pcpu_fallback import (
    add_pcpu_fallback,
)
from heat_sched_plugins.planning.matching.problem_builder import build_problem
from heat_sched_plugins.planning.matching.resource_requests import get_demand
from heat_sched_plugins.planning.matching.validation import (
    normalize_level,
    validate_groups,
)

__all__ = [
    'add_build_limits',
    'add_pcpu_fallback',
    'build_problem',
    'get_demand',
    'get_flavor_reservation',
    'normalize_level',
    'validate_groups',
]
