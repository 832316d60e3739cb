"""The simulated network: an ML2 mechanism driver."""

from neutron_lib.plugins.ml2 import api


class FakeMechanismDriver(api.MechanismDriver):
    """Binds every port on every host."""

    connectivity = 'l2'

    def initialize(self) -> None:
        pass

    def bind_port(self, context: api.PortContext) -> None:
        assert context.segments_to_bind
        segment_id = context.segments_to_bind[0]['id']
        context.set_binding(
            segment_id, 'other', {'port_filter': True}, status='ACTIVE'
        )
