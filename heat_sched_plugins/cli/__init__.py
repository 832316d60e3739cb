"""The ``heat-sched`` command and the OpenStackClient plugin.

Each command imports its implementation only when it runs, so that ``--help``
is fast and works without Heat or the solver.
"""
