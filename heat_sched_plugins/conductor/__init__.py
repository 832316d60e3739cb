"""Plan a live stack, commit the plan, and manage each assignment.

``api`` is the entry point for a member's resource, ``manager`` makes and
commits a plan, and ``operation_admission`` plans an operation in advance.
``drivers`` holds the steps that depend on Heat's privileges.
"""
