"""Fair-share scheduling of queued stacks, with backfill and preemption.

This package does no I/O and reads no clock, so the simulation in
``benchmarks/`` runs the same code as the lease manager.
"""
