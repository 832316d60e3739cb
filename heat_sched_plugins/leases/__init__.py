"""Leases: queueing, lifetimes, preemption, release, unshelve and Blazar.

In heat-engine, ``plan_hooks`` connects this package to the conductor, and
``deferral`` and ``unshelve_mixin`` to the resource types. ``manager`` runs in
``heat-sched reconcile``.
"""
