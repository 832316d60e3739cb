"""The filters for the schedulers of Nova and Cinder.

The package is installed in those services with ``--no-deps``, so it imports
only libraries that they already have: neither Heat nor the solver.
"""

#: The Nova aggregate in which ``domain_replica`` keeps the exclusive domains.
REPLICA_AGGREGATE_NAME = 'heat-sched-exclusive-domains'
