"""The model's guests and claims are those of the installed Nova."""

import importlib.util
import json
import pathlib
import subprocess
import sys

import pytest

HOST_COUNT = 80
FEATURES = (
    *('shared', 'dedicated', 'mixed', 'require', 'isolate', 'emulator'),
    *(f'{count} nodes' for count in range(4)),
    *(f'pages {size}' for size in ('small', 'large', 'any', 2048, 1 << 20)),
    *(f'PCI {name}' for name in ('required', 'legacy', 'preferred', 'socket')),
)


@pytest.mark.skipif(not importlib.util.find_spec('nova'), reason='needs Nova')
def test_fit_chooses_same_nodes_and_leaves_same_state_as_nova():
    module = 'tests.unit.planning.numa.nova_oracle'
    process = subprocess.run(
        [sys.executable, '-m', module, str(HOST_COUNT)],
        capture_output=True,
        text=True,
        cwd=pathlib.Path(__file__).parents[4],
    )
    assert not process.returncode, process.stderr
    report = json.loads(process.stdout)

    assert report['differences'] == []
    assert report['case_counts'].keys() >= {
        f'{feature} {verdict}'
        for feature in FEATURES
        for verdict in ('fits', 'fails')
    }
