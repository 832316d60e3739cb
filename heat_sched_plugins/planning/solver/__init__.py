"""The built-in backend. ``joint`` is its entry point.

Each row imports only from the rows below it::

    joint                             the entry point
    explain                           why a request is infeasible
    feasibility, optimization         the two phases of a solve
    heuristics, exact, counting_proofs
    capacity_bounds, search_state     a partial plan
    subproblem, affinity_components, domain_capacity
    constraints                       one class for each policy type
    indexed_problem                   the problem as arrays
"""
