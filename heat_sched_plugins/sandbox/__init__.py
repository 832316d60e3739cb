"""A disposable OpenStack on loopback, with this package installed in it.

The released services run their own logic, on an adapted database and message
bus. Only the data plane is simulated. Only ``cli`` imports this package.

``lifecycle.start_sandbox`` writes the files of ``config`` and ``install``,
starts the ``services`` as ``processes``, and populates them through their
APIs (``seed``).
"""
