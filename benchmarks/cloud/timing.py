"""Measure durations and print them."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_ROW = '{:58}{:>8}{:>8}{:>8}'.format


def print_header() -> None:
    print(_ROW('seconds', 'median', 'min', 'max'))


def print_timing(name: str, seconds: Sequence[float]) -> None:
    figures = statistics.median(seconds), min(seconds), max(seconds)
    print(_ROW(name, *(f'{item:.2f}' for item in figures)), flush=True)


@contextlib.contextmanager
def record_duration(seconds: list[float]) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - start)


def time_command(
    program: str,
    *arguments: object,
    code: int = 0,
    environment: Mapping[str, str] | None = None,
) -> float:
    """Time a program of this venv, which must exit with ``code``."""
    start = time.perf_counter()
    result = subprocess.run(
        [Path(sys.executable).with_name(program), *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
    )
    if result.returncode != code:
        raise SystemExit(
            f'{result.args} exited with {result.returncode}, not {code}:\n'
            f'{result.stdout}{result.stderr}'
        )
    return time.perf_counter() - start
