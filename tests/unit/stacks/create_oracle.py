"""Validate the servers on standard input with Nova's own code.

It runs as a script, because the options of Nova and Heat conflict. The input
has each mapping as Heat sends it. The output is the name of Nova's error for
each server, or null.
"""

import json
import sys
import types
from unittest import mock


def find_error(case):
    from nova import block_device, context, exception, objects
    from nova.compute import api

    compute = api.API.__new__(api.API)
    compute.image_api = mock.Mock(get=lambda *_: image)
    admin = context.get_admin_context()
    admin.can = mock.Mock()
    flavor = objects.Flavor(extra_specs={}, vcpus=1, **case['flavor'])
    image = {'id': 'image', 'properties': {}, **case['image']}
    image_ref = 'image' if case['has_image'] else ''
    mappings = case['mappings']
    if image_ref:  # As novaclient does.
        root = {'source_type': 'image', 'destination_type': 'local'}
        mappings.insert(0, {**root, 'uuid': 'image', 'boot_index': 0})
    try:
        devices = compute._check_and_transform_bdm(
            admin,
            {'image_ref': image_ref},
            flavor,
            image,
            1,
            1,
            [
                block_device.BlockDeviceDict.from_api(mapping, bool(image_ref))
                for mapping in mappings
            ],
            False,
        )
        compute._validate_flavor_image(
            admin, 'image', image, flavor, devices.root_bdm()
        )
        instance = types.SimpleNamespace(get=lambda _: image_ref)
        compute._validate_bdm(admin, instance, flavor, devices, {}, {})
    except exception.NovaException as error:
        return type(error).__name__
    return None


if __name__ == '__main__':
    from nova import conf, objects

    objects.register_all()
    # The plan does not predict this option.
    conf.CONF.set_override('max_local_block_devices', -1)
    print(json.dumps([find_error(case) for case in json.load(sys.stdin)]))
