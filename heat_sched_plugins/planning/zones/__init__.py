"""The ``zones`` backend, which needs no admin role.

It selects a zone for each member and delegates host-level policies to Nova's
server groups. ``conductor.drivers`` applies such plans to a live cloud.
"""
