"""Check a server's move against its hard policies.

The functions work on plain values and do not import Nova, so the migration
planner can predict what Nova's filter will decide.
"""
