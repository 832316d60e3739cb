"""Build a placement request from a Heat stack tree.

``tree`` expands the templates with Heat's own engine, ``group_definitions``
reads the groups and policies, ``member_specs`` and ``implicit_policies`` read
the requirements of each member, and ``request_builder`` combines them.

The ``heat_*`` modules contain every use of Heat's private APIs, except the
methods that the resource classes inherit.
"""
