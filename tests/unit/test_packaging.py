"""The samples in ``etc`` are current, and the commands import lazily."""

import subprocess
import sys
from pathlib import Path

import pytest

ETC = Path(__file__).parents[2] / 'etc'


@pytest.mark.parametrize(
    ('tool', 'generator', 'sample'),
    [
        ('oslo-config-generator', 'config', 'heat-sched.conf.sample'),
        ('oslopolicy-sample-generator', 'policy', 'policy.yaml.sample'),
    ],
)
def test_sample_file_is_current(tool, generator, sample, tmp_path):
    config = f'{generator}-generator.conf'
    subprocess.run(
        [
            Path(sys.executable).with_name(tool),
            *('--config-file', ETC / config),
            *('--output-file', tmp_path / sample),
        ],
        check=True,
    )
    assert (ETC / sample).read_text() == (tmp_path / sample).read_text(), (
        f'Run: {tool} --config-file etc/{config}'
    )


@pytest.mark.parametrize(
    'module',
    [
        *(
            f'cli.{name}'
            for name in (
                'osc',
                'osc_preview',
                'audit',
                'doctor',
                'export',
                'migration',
                'queue',
                'reconcile',
                'show',
            )
        ),
    ],
)
def test_command_imports_neither_heat_nor_solver(module):
    script = f'import sys, heat_sched_plugins.{module}; print(*sys.modules)'
    module_names = subprocess.check_output(
        [sys.executable, '-c', script], text=True
    )
    assert not {'heat', 'numpy', 'highspy', 'sqlalchemy'} & {
        *module_names.split()
    }
