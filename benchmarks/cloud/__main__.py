"""Time the commands and stack operations. Each part starts its own sandbox."""

import argparse
import importlib
import tempfile
import warnings
from pathlib import Path

from benchmarks.cloud import timing

PARTS = (
    'offline',
    'solve',
    'moves',
    'drain',
    'capacity',
    'rejection',
    'creation',
    'admission',
    'scale',
    'sharing',
    'commands',
    'queue',
)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog='python -m benchmarks.cloud', description=__doc__
    )
    parser.add_argument('part', choices=PARTS)
    parser.add_argument('--runs', type=int, default=3)
    parser.add_argument(
        '--hosts',
        type=int,
        default=1000,
        help='of the large cloud; default: %(default)s',
    )
    options = parser.parse_args()
    if options.runs < 1 or options.hosts < 100:
        parser.error('--runs must be at least 1, and --hosts at least 100')
    # OpenStack's libraries warn of their own deprecations as they load.
    warnings.showwarning = lambda *_arguments, **_options: None
    part = importlib.import_module(f'{__package__}.{options.part}')
    timing.print_header()
    with tempfile.TemporaryDirectory() as output_directory:
        part.run_benchmark(Path(output_directory), options)


if __name__ == '__main__':
    main()
