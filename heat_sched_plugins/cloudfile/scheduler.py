"""Read and write the ``scheduler`` section of a cloud file."""

import dataclasses

from heat_sched_plugins.cloudfile.section import Section
from heat_sched_plugins.model.scheduler_rules import SchedulerRules

ROOT_KEY = 'scheduler'

#: Nova's default for ``enabled_filters``.
_DEFAULT_FILTERS = (
    'ComputeFilter',
    'ComputeCapabilitiesFilter',
    'ImagePropertiesFilter',
    'ServerGroupAntiAffinityFilter',
    'ServerGroupAffinityFilter',
)
_DEFAULT_RULES = SchedulerRules(enabled_filters=_DEFAULT_FILTERS)


def read_rules(root: Section) -> SchedulerRules | None:
    """Return the rules, or None if the file has no ``scheduler`` section."""
    if ROOT_KEY not in root.entries:
        return None
    section = root.get_section(ROOT_KEY)
    values = dataclasses.asdict(_DEFAULT_RULES)
    section.validate_keys(*values)
    section.require_values()
    for name in section:
        default = values[name]
        if isinstance(default, bool):
            values[name] = section.get_boolean(name)
        elif isinstance(default, int):
            values[name] = section.get_integer(name)
        elif isinstance(default, tuple):
            values[name] = section.get_strings(name)
        else:
            values[name] = section.get_string(name)
    return SchedulerRules.from_dict(values)


def serialize_rules(rules: SchedulerRules | None) -> dict[str, object]:
    """Return the root entries for ``rules``, without Nova's defaults."""
    if rules is None:
        return {}
    section = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in dataclasses.asdict(rules).items()
        if name == 'enabled_filters'
        or value not in (getattr(_DEFAULT_RULES, name), None, '')
    }
    return {ROOT_KEY: section}
