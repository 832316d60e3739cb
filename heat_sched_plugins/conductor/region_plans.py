"""The stored regions of a stack's OS::Heat::Stack members, and their status.

The plan is in Heat's resource data, since no scheduler filter reads it.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from heat.common.context import RequestContext

from heat_sched_plugins import checker, exception
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning import regions as region_search
from heat_sched_plugins.stacks.heat_db import ResourceRecordSet
from heat_sched_plugins.stacks.region_groups import REGION_KEY

#: In the resource data of each region group and region policy: the plan.
PLAN_KEY = 'region_plan'


@dataclass(frozen=True)
class RegionPlan:
    """The region groups and policies of a root stack, with their regions."""

    document: PlanDocument
    #: By member path.
    regions: Mapping[str, str]
    #: The regions over which a spread balances.
    available_regions: Sequence[str]
    #: The traversal whose dry runs accepted ``regions``.
    traversal_id: str = ''

    def to_json(self) -> str:
        """Return the stored form, whose keys are the names of the fields."""
        return json.dumps(vars(self) | {'document': self.document.to_dict()})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Build a plan from the result of ``to_json``."""
        stored = json.loads(text)
        return cls(
            PlanDocument.from_dict(stored['document']),
            stored['regions'],
            stored['available_regions'],
            stored['traversal_id'],
        )

    def has_resource(self, path: str) -> bool:
        """Return whether ``path`` is one of the groups or policies."""
        return path in self.document.groups or any(
            policy.path == path for policy in self.document.policies
        )

    def build_request(self) -> Request:
        """Return the request of the members that have a region."""
        return region_search.build_request(
            self.document.groups, self.document.policies, self.regions
        )

    def assess_policies(self) -> checker.Assessment:
        """Return the shortfall of each policy."""
        return region_search.assess_regions(
            self.build_request(), self.available_regions
        )

    def check_policy(self, path: str) -> None:
        """Raise HeatSchedError if the policy is hard and violated."""
        detail = self.assess_policies().details.get(path)
        for policy in self.document.policies:
            if detail and policy.path == path and not policy.soft:
                raise exception.HeatSchedError(detail)

    def refresh_regions(
        self, context: RequestContext, root_stack_id: str, is_building: bool
    ) -> Self:
        """Return the plan with the regions that the members have stored.

        :param is_building: keep the members that are not created yet.
        """
        record_set = ResourceRecordSet(context, root_stack_id)
        regions = dict(self.regions) if is_building else {}
        for group in self.document.groups.values():
            for path in group.members:
                record = record_set.find_record(path)
                if record and record.physical_id and REGION_KEY in record.data:
                    regions[path] = record.data[REGION_KEY]
        return dataclasses.replace(self, regions=regions)
