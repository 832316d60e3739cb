"""The options of ``[heat_sched]`` and ``[heat_sched_database]``."""

from oslo_config import cfg, types

from heat_sched_plugins.model.cloud import HOST, ZONE
from heat_sched_plugins.model.problem import DEFAULT_TIME_LIMIT, Preference

GROUP = 'heat_sched'
DATABASE_GROUP = 'heat_sched_database'

_HOUR, _DAY = 3600, 86_400

#: Read by heat-engine and the operator commands.
OPTS = [
    cfg.ListOpt(
        'levels',
        default=[ZONE],
        help='Nested topology levels above the host, outermost first. Each '
        'level except "zone" is a key in host aggregate metadata.',
    ),
    cfg.ListOpt(
        'cross_levels',
        default=[],
        help='Topology levels that are independent of the nested levels, '
        'such as "power".',
    ),
    cfg.ListOpt(
        'hidden_levels',
        default=[],
        help='Levels that count toward the distance between hosts, but that '
        'templates cannot use and attributes do not show.',
    ),
    cfg.ListOpt(
        'readable_metadata',
        default=[],
        help='Aggregate metadata keys and host capabilities that the specs '
        'of a "require" policy may use.',
    ),
    cfg.MultiStrOpt(
        'links',
        default=[],
        help='Capacity in Mbit/s of the network link of a domain, as '
        'LEVEL:DOMAIN=MBITS. Repeat the option for each link.',
    ),
    cfg.MultiStrOpt(
        'volume_backend_domains',
        default=[],
        help='Domains of a Cinder backend or pool, as "HOST@BACKEND[#POOL] '
        'LEVEL=DOMAIN ...". The zone is read from Cinder. Repeat the option '
        'for each backend or pool.',
    ),
    cfg.StrOpt(
        'backend',
        default='joint',
        help='Name of the placement backend, an entry point in the '
        'heat_sched.backends namespace.',
    ),
    cfg.StrOpt(
        'prefer',
        default=Preference.SPREAD.value,
        choices=[preference.value for preference in Preference],
        help='Lowest-priority objective of a plan: "pack" fills hosts, and '
        '"spread" balances the load across them.',
    ),
    cfg.FloatOpt(
        'time_limit',
        default=DEFAULT_TIME_LIMIT,
        min=0.1,
        help='Time limit in seconds for one run of the backend.',
    ),
    cfg.IntOpt(
        'max_plans_per_project',
        default=32,
        min=1,
        help='Maximum number of stacks of one project that are planned '
        'concurrently. Further stacks wait, and further dry runs are '
        'rejected.',
    ),
    cfg.IntOpt(
        'hold_seconds',
        default=3600,
        min=1,
        help='Seconds for which a placeholder allocation keeps capacity for '
        'a member that waits for its dependencies. A member that is created '
        'later is planned again.',
    ),
    cfg.BoolOpt(
        'pin_zone',
        default=False,
        help='Always send the planned availability zone to Nova, which pins '
        'the server to that zone permanently, and let a plan select any zone '
        "despite Nova's [DEFAULT] default_schedule_zone. Required only if "
        'nova-api has that option and nova-scheduler does not.',
    ),
    cfg.StrOpt(
        'auth_section',
        default='keystone_authtoken',
        help='Configuration section with the service credentials that read '
        'the state of the cloud and create placeholder allocations. They '
        'need the admin and service roles.',
    ),
    cfg.StrOpt(
        'interface',
        choices=['public', 'internal', 'admin'],
        help='Interface of the Placement, Nova and Cinder endpoints that the '
        'service credentials use. Defaults to endpoint_type in '
        '[clients_nova] or [clients].',
    ),
    cfg.StrOpt(
        'region_name',
        help='Region of the Placement, Nova and Cinder endpoints. Defaults '
        'to [DEFAULT] region_name_for_services.',
    ),
    cfg.Opt(
        'lifetimes',
        types.Dict(types.Integer(min=1)),
        default={'short': 4 * _HOUR, 'medium': _DAY, 'long': 2 * _DAY},
        sample_default='short:14400,medium:86400,long:172800',
        help='Named values for the "lifetime" property of a lease, as '
        'NAME:SECONDS,...',
    ),
    cfg.IntOpt(
        'max_lifetime',
        default=7 * _DAY,
        min=1,
        help='Maximum lifetime of a lease in seconds, including extensions.',
    ),
    cfg.IntOpt(
        'max_wait',
        default=7 * _DAY,
        min=0,
        help='Maximum value in seconds of the "wait" property of a lease.',
    ),
    cfg.IntOpt(
        'notice_seconds',
        default=120,
        min=0,
        help='Seconds between the notice to a group and the release of its '
        'servers.',
    ),
    cfg.Opt(
        'shares',
        types.Dict(types.Float(min=0)),
        default={},
        help='Share of each project in fair-share scheduling, as '
        'PROJECT_ID:NUMBER,... Only the ratios between shares matter.',
    ),
    cfg.FloatOpt(
        'default_share',
        default=1.0,
        min=0,
        help='Share of a project that the "shares" option does not list.',
    ),
    cfg.Opt(
        'usage_weights',
        types.Dict(types.Float(min=0)),
        default={'VCPU': 1.0, 'PCPU': 1.0},
        sample_default='VCPU:1,PCPU:1',
        help='Weight of one unit of each resource class, in the usage of a '
        'project and in the cost of preempting a group.',
    ),
    cfg.IntOpt(
        'usage_half_life',
        default=7 * _DAY,
        min=1,
        help='Half-life in seconds of the recorded usage of a project.',
    ),
    cfg.IntOpt(
        'ageing_seconds',
        default=4 * _DAY,
        min=1,
        help='Seconds in the queue after which a stack has priority over any '
        'new stack, regardless of the usage of their projects, and capacity '
        'is set aside for it.',
    ),
    cfg.StrOpt(
        'blazar_freepool',
        default='freepool',
        help="Name of the aggregate of Blazar's free hosts, which only plans "
        'with a reservation use. Leave it empty if there is none.',
    ),
]

#: Also read by the scheduler filters of Nova and Cinder.
DATABASE_OPTS = [
    cfg.StrOpt(
        'connection',
        secret=True,
        help='SQLAlchemy URL of the heat-sched database. Heat, Nova and '
        'Cinder must all use the same database.',
    ),
    cfg.IntOpt(
        'max_pool_size',
        default=5,
        min=1,
        help='Maximum number of connections that each process keeps open. '
        'nova-scheduler has a second pool of this size, for single reads.',
    ),
]

cfg.CONF.register_opts(OPTS, GROUP)
CONF = cfg.CONF[GROUP]


def get_visible_levels() -> list[str]:
    """Return the levels that templates may use, outermost first."""
    all_levels = [ZONE, *CONF.levels, *CONF.cross_levels, HOST]
    hidden_levels = {level.lower() for level in CONF.hidden_levels}
    unique_levels = dict.fromkeys(level.lower() for level in all_levels)
    return [level for level in unique_levels if level not in hidden_levels]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Return the options by group, for oslo-config-generator."""
    return [(GROUP, OPTS), (DATABASE_GROUP, DATABASE_OPTS)]
