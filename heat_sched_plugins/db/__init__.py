"""The database that Heat's engines share with Nova's and Cinder's schedulers.

This package owns the tables, the named queries, the state transitions and the
locks. It imports only libraries that all three services install.
"""

#: The scheduler hint that carries the ticket of an assignment.
TICKET_HINT = 'placement_ticket'
