"""Scaling groups, with the checker as the reference for their removals."""

import dataclasses
import random

from heat_sched_plugins import checker
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.scaling.scale_in import remove_members
from tests.fixtures import model_builders, random_cases


def build_cloud(zone_count, racks_per_zone=1, hosts_per_rack=1, vcpus=64):
    """Return a cloud whose hosts are named ``hZONE-RACK-INDEX``."""
    hosts = (
        model_builders.build_host(
            f'h{zone}-{rack}-{index}',
            vcpus,
            zone=f'az{zone}',
            rack=f'r{zone}-{rack}',
        )
        for zone in range(zone_count)
        for rack in range(racks_per_zone)
        for index in range(hosts_per_rack)
    )
    return Cloud(tuple(hosts), ('zone', 'rack'))


def get_placements(request):
    return {path: member.host for path, member in request.members.items()}


def assess_removal(problem, placements, prefixes):
    """Return the hard shortfall and the soft cost without ``prefixes``."""
    remaining = remove_members(problem, prefixes, placements)
    assessment = checker.assess(remaining, placements)
    hard = (p.path for p in remaining.request.policies if not p.soft)
    return sum(map(assessment.shortfalls.get, hard)), assessment.soft_cost


def generate_scaling_case(seed):
    """Return a problem whose members all exist, and its removal candidates."""
    rng = random.Random(seed)
    hosts = random_cases.generate_hosts(
        rng, rng.choice([(), (), ('missing_domains',)])
    )
    prefixes = [f'web/{index}' for index in range(rng.randint(4, 7))]
    paths = ['db']
    groups = {'units': [], 'servers': [], 'tiers': ['units', 'db']}
    policies = []
    max_size = rng.choice([1, 2, 3])
    for prefix in prefixes:
        size = rng.randint(1, max_size) * (rng.random() > 0.1)
        servers = [f'{prefix}/s{index}' for index in range(size)]
        paths += servers
        groups[f'{prefix}/group'] = servers
        groups['units'].append(f'{prefix}/group')
        groups['servers'] += servers[: rng.choice([1, 3])]
        if rng.random() < 0.05:
            servers.append('db')
        if rng.random() < 0.3:
            group = rng.choice([f'{prefix}/group'] * 3 + ['units'])
            policies.append(generate_policy(rng, f'{prefix}/policy', group))
    policies += (
        generate_policy(
            rng, f'p{index}', rng.choice(['units', 'servers', 'tiers', 'all'])
        )
        for index in range(rng.randint(1, 4))
    )
    members = [
        model_builders.build_server(p, host=rng.choice(hosts).name)
        for p in paths
    ]
    cloud = Cloud(
        tuple(
            random_cases.add_existing_usage(host, members) for host in hosts
        ),
        levels=('zone', 'rack'),
        cross_levels=('power',),
        links=random_cases.generate_links(rng, hosts),
    )
    request = model_builders.build_request(members, *policies, groups=groups)
    rng.shuffle(prefixes)
    return matching.build_problem(request, cloud), prefixes


def generate_policy(rng, path, group, soft_probability=0.5):
    types = ['spread', 'anti-affinity', 'survive', 'affinity'] * 3
    policy = random_cases.generate_random_policy(
        rng,
        path,
        rng.choice([*types, 'exclusive', 'require', 'traffic']),
        [group],
        rng.random() < soft_probability,
    )
    return dataclasses.replace(policy, group=group)
