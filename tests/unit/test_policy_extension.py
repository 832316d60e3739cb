"""Prove that a policy type needs only a class, a constraint and registration.

docs/policy-types.rst includes ``Density`` and ``DensityConstraint``.
"""

import ast
import itertools
import json
import pathlib
from collections import Counter
from dataclasses import dataclass, field

import pytest

from heat_sched_plugins import checker, planning, report
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.exception import BackendFailed, InvalidInput
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.group_view import Violation
from heat_sched_plugins.model.policies.property_schema import (
    define_integer_property,
)
from heat_sched_plugins.model.policies.violations import (
    describe_member_counts,
    triangular_penalty,
)
from heat_sched_plugins.model.problem import Preference, Status
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.solver.constraints import CONSTRAINT_CLASSES
from heat_sched_plugins.planning.solver.constraints.base import Constraint
from heat_sched_plugins.report import plain_text
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)
from tests.unit.filters import builders as filter_builders


@dataclass(frozen=True, kw_only=True)
class Density(Policy):
    """Limits the leaves in each domain, counting nested groups in full."""

    type = 'density'
    depends_on_unused_hosts = False

    max_leaves: int = field(
        default=2,
        metadata=define_integer_property(
            'For density: the maximum number of servers and volumes in one '
            'domain. Default 2.'
        ),
    )

    def compute_shortfall(self, view):
        return sum(
            triangular_penalty(count - self.max_leaves)
            for count in self._get_overfull_domains(view).values()
        )

    def iter_violations(self, view):
        if overfull_domains := self._get_overfull_domains(view):
            yield Violation(
                describe_member_counts(overfull_domains, self.level),
                view.get_leaves_in(overfull_domains),
                f'max_leaves is {self.max_leaves}',
            )

    def iter_relaxations(self, request):
        leaf_count = len(request.get_leaves(self.group))
        yield 'max_leaves', range(self.max_leaves + 1, leaf_count + 1)

    def _get_overfull_domains(self, view):
        return {
            domain: count
            for domain, count in Counter(view.domains.values()).items()
            if domain is not None and count > self.max_leaves
        }


class DensityConstraint(Constraint):
    """The solver's form of ``Density``."""

    def get_shortfall(self):
        counts = Counter(
            self.level.domain_by_host[host]
            for host in self.assigned_hosts.values()
        )
        del counts[self.level.no_domain]
        return sum(
            triangular_penalty(count - self.policy.max_leaves)
            for count in counts.values()
        )

    def encode_excesses(self, model):
        leaves = [[member] for member in self.members]
        for count in model.count_units_by_domain(leaves, self.level).values():
            yield model.sum_terms([count], -self.policy.max_leaves)


HOSTS = [
    build_host('node1', rack='cage1'),
    build_host('node2', rack='cage1'),
    build_host('node3', rack='cage2'),
]
CLOUD = Cloud(tuple(HOSTS), levels=('zone', 'rack'))


@pytest.fixture(autouse=True)
def register_density(monkeypatch):
    monkeypatch.setitem(policies.POLICY_TYPES, Density.type, Density)
    monkeypatch.setitem(CONSTRAINT_CLASSES, Density, DensityConstraint)


def build_density_request(server_count, *other_policies, **properties):
    """Return servers in one nested group, under the policy ``sparse``."""
    paths = [f'web{index}' for index in range(server_count)]
    return build_request(
        map(build_server, paths),
        build_policy('density', path='sparse', level='rack', **properties),
        *other_policies,
        groups={'all': ['web'], 'web': paths},
    )


def plan_request(request, cloud=CLOUD):
    # Packing alone would put all servers on one host.
    return planning.plan(request, cloud, prefer=Preference.PACK, isolate=False)


def test_parse_policy_new_type_is_parsed_and_validated():
    policy = policies.parse_policy(
        'p', 'g', {'type': 'Density', 'max_leaves': '3'}
    )

    assert policy == Density(path='p', group='g', max_leaves=3)
    assert policies.get_property_schemas()['max_leaves'].data_type == 'Integer'
    with pytest.raises(InvalidInput, match='max_leaves'):
        build_policy('density', max_leaves=0)


def test_plan_hard_policy_is_satisfied():
    outcome = plan_request(build_density_request(4))

    hosts = map(CLOUD.get_host, outcome.result.placements.values())
    racks = Counter(host.get_domain('rack') for host in hosts)
    assert racks == {'cage1': 2, 'cage2': 2}


@pytest.mark.parametrize('has_host_without_rack', [False, True])
def test_plan_soft_policy_matches_brute_force(has_host_without_rack):
    extra_hosts = [build_host('node4', vcpus=1)] * has_host_without_rack
    cloud = Cloud((*HOSTS[1:], *extra_hosts), levels=CLOUD.levels)
    request = build_density_request(5, soft=True, max_leaves=1)

    outcome = plan_request(request, cloud)

    min_cost = min(
        checker.assess(
            outcome.problem, dict(zip(request.members, hosts, strict=True))
        ).soft_cost
        for hosts in itertools.product(cloud.by_name, repeat=5)
        if hosts.count('node4') <= 1
    )
    assert outcome.assessment.soft_cost == min_cost > 0
    assert outcome.result.optimal


def test_plan_infeasible_policy_is_proved_and_relaxation_suggested():
    request = build_density_request(
        5, build_policy('affinity', path='near', level='zone')
    )

    result = plan_request(request).result

    assert result.status is Status.INFEASIBLE
    assert result.conflict == ('sparse',)
    assert 'max_leaves: 3' in result.reason


def test_validate_plan_violated_policy_raises():
    problem = matching.build_problem(build_density_request(3), CLOUD)
    placements = {'web0': 'node1', 'web1': 'node1', 'web2': 'node2'}

    with pytest.raises(BackendFailed, match='sparse.*max_leaves is 2'):
        checker.validate_plan(problem, placements)


def test_plan_document_new_type_round_trips():
    request = build_density_request(3, max_leaves=4)
    document = PlanDocument(request.groups, request.policies)

    stored = json.loads(json.dumps(document.to_dict()))

    assert stored['policies']['sparse']['max_leaves'] == 4
    assert PlanDocument.from_dict(stored).policies == request.policies


def test_report_new_type_shows_violation():
    problem = matching.build_problem(build_density_request(3), CLOUD)
    placements = dict.fromkeys(problem.request.members, 'node3')
    assessment = checker.assess(problem, placements)

    summary = report.build_operator_summary(problem, placements, assessment)

    (entry,) = summary['policies']
    assert (entry['type'], entry['state']) == ('density', 'broken')
    assert entry['involved'] == ['web0', 'web1', 'web2']
    assert 'max_leaves is 2' in next(plain_text.format_policies([entry]))
    assert 'sparse (density)' in report.render_svg(summary)


def test_move_check_new_type_rejects_full_domain():
    context = filter_builders.build_move_context(
        {'type': 'density', 'level': 'rack'},
        {'server': 'a1', 'web0': 'b1', 'web1': 'b2', 'web2': 'c1'},
    )

    hosts = filter_builders.list_allowed_hosts(context)

    assert filter_builders.get_racks(hosts) == 'acd'


def iter_tested_classes(tree):
    """Yield each name in an ``isinstance``, ``is``, ``==`` or ``case``."""
    for node in ast.walk(tree):
        is_type_test = isinstance(node, ast.Compare | ast.MatchClass) or (
            isinstance(node, ast.Call)
            and getattr(node.func, 'id', '') in ('isinstance', 'issubclass')
        )
        for child in ast.walk(node) if is_type_test else ():
            yield getattr(child, 'attr', None) or getattr(child, 'id', None)


def test_package_has_no_branch_on_concrete_policy_class():
    class_names = {
        policy_class.__name__ for policy_class in CONSTRAINT_CLASSES
    }
    sources = {
        path: path.read_text()
        for path in pathlib.Path(checker.__file__).parent.rglob('*.py')
    }

    branches = {
        (path.name, name)
        for path, source in sources.items()
        if any(name in source for name in class_names)
        for name in class_names.intersection(
            iter_tested_classes(ast.parse(source))
        )
    }

    assert not branches
