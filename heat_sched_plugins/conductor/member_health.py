"""Find the members that are not running, and the policies that they risk."""

from heat_sched_plugins import checker
from heat_sched_plugins.conductor.placement_status import PlacementStatus
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.report.summary import HealthEntry, get_natural_sort_key


def list_health_entries(status: PlacementStatus) -> list[HealthEntry]:
    """Return the failed members, then the policies at risk.

    The details name no domain, so project members may see them.
    """
    entries: list[HealthEntry] = []
    for path in sorted(status.resources, key=get_natural_sort_key):
        host = status.problem.cloud.by_name.get(
            status.placements.get(path, '')
        )
        is_down = bool(host and host.is_down)
        is_failed = status.resources[path].is_failed
        if is_down or is_failed:
            conditions = ['on a host that is down'] * is_down
            conditions += ['in the state ERROR'] * is_failed
            entries.append(
                {
                    'state': 'down' if is_down else 'error',
                    'policy': '',
                    'members': [path],
                    'detail': f'{path} is {" and ".join(conditions)}.',
                }
            )
    if not (failed_paths := {entry['members'][0] for entry in entries}):
        return entries
    builder = checker.ViewBuilder(status.problem, status.placements)
    for policy in status.problem.request.policies:
        view = builder.build_view(policy)
        if risk := policy.find_failure_risk(view, failed_paths):
            entries.append(
                {
                    'state': 'at-risk',
                    'policy': policy.path,
                    'members': list(risk.leaves),
                    'detail': f'Policy {policy.path} ({policy.type}): without '
                    f'{format_names(risk.leaves)}, {risk.description}, and '
                    f'{risk.requirement}.',
                }
            )
    return entries
