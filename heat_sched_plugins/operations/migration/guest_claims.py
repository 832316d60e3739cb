"""Predict the NUMA and PCI claims of a sequence of moves."""

import collections
from collections.abc import Mapping

from heat_sched_plugins.model import numa_order
from heat_sched_plugins.model.numa import Guest, Hardware
from heat_sched_plugins.model.numa_fit import fit_guest
from heat_sched_plugins.model.problem import Problem


class GuestClaims:
    """The guests that have moved, in the order of their claims on each host.

    :param problem: has every member on its initial host.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._moved_in = collections.defaultdict[str, list[str]](list)
        self._moved_out = collections.defaultdict[str, set[str]](set)

    def move_server(self, path: str, source: str, destination: str) -> None:
        """Record a move. The reverse move undoes it."""
        if not self._problem.shapes[path].guest:
            return
        initial_host = self._problem.request.members[path].host
        if source == initial_host:
            self._moved_out[source].add(path)
        else:
            self._moved_in[source].remove(path)
        if destination == initial_host:
            self._moved_out[destination].remove(path)
        else:
            self._moved_in[destination].append(path)

    def accepts_server(self, path: str, host: str) -> bool:
        """Return whether Nova's claim on ``host`` would succeed next."""
        if not self._problem.shapes[path].guest:
            return True
        hardware = self._get_hardware(host)
        for guest_path in (*self._moved_in[host], path):
            if not (fit := fit_guest(hardware, self._get_guest(guest_path))):
                return False
            hardware = fit.hardware
        return True

    def sort_destinations(
        self, destinations: Mapping[str, str]
    ) -> dict[str, str]:
        """Put the guests of each host in an order in which they all fit.

        :param destinations: the new host by server path. The other servers
            keep their positions.
        """
        paths_by_host = collections.defaultdict(list)
        for path, host in destinations.items():
            if self._problem.shapes[path].guest:
                paths_by_host[host].append(path)
        substitutes: dict[str, str] = {}
        for host, paths in paths_by_host.items():
            guests = [(0, self._get_guest(path)) for path in paths]
            hardware = self._get_hardware(host)
            if order := numa_order.find_create_order(hardware, guests):
                substitutes |= {
                    path: paths[index]
                    for path, index in zip(paths, order, strict=True)
                }
        return {
            substitutes.get(path, path): host
            for path, host in destinations.items()
        }

    def _get_guest(self, path: str) -> Guest:
        guest = self._problem.shapes[path].guest
        assert guest
        return guest

    def _get_hardware(self, host: str) -> Hardware:
        hardware = self._problem.cloud.by_name[host].hardware or Hardware()
        # The nodes and devices that a guest frees by its move are unknown.
        return hardware.clear_usage() if self._moved_out[host] else hardware
