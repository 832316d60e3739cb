"""Checks of the rules that Nova's schedulers publish."""

from heat_sched_plugins.db import published_documents
from heat_sched_plugins.model.formatting import format_count, format_names
from heat_sched_plugins.operations.doctor import heat_checks
from heat_sched_plugins.operations.doctor.results import CheckWarning


def check_published_rules() -> str:
    """Check that the running schedulers publish one set of rules."""
    heat_checks.require_config()
    rules_by_scheduler = published_documents.get_rules_by_scheduler()
    if not rules_by_scheduler:
        raise CheckWarning(
            'No nova-scheduler has published its rules, so plans assume a '
            'default set. Install this version on the schedulers, enable '
            'PlacementTicketFilter, and restart them.'
        )
    name, rules = next(iter(rules_by_scheduler.items()))
    if different_names := [
        other_name
        for other_name, other_rules in rules_by_scheduler.items()
        if other_rules != rules
    ]:
        raise CheckWarning(
            f'Plans use the rules of the scheduler on {name}, which differ '
            f'from those on {format_names(different_names)}. Give all '
            f'schedulers the same nova.conf.'
        )
    count = format_count(len(rules_by_scheduler), 'scheduler')
    detail = f'Plans use the rules that {count} published.'
    if rules.unmodeled_filters:
        names = format_names(rules.unmodeled_filters)
        detail += f' They learn the results of {names} from boots.'
    return detail
