"""``plan`` with built-in, third-party and faulty backends."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent import futures
from pathlib import Path

import pytest

from heat_sched_plugins import planning
from heat_sched_plugins.exception import (
    BackendFailed,
    ConfigurationError,
    InvalidInput,
)
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import Preference, Status
from heat_sched_plugins.planning import fork_client, isolation
from tests.fixtures import polling
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)
from tests.unit.planning import fake_backends

CLOUD = Cloud(
    (
        build_host('node1.example.org', rack='cage-1'),
        build_host('node2', rack='cage-12'),
    ),
    levels=('zone', 'rack'),
)
REQUEST = build_request(
    [build_server('a'), build_server('b')], build_policy('anti-affinity')
)

parametrize_isolation = pytest.mark.parametrize(
    'isolate', [False, True], ids=['inline', 'isolated']
)


@pytest.fixture(scope='module')
def backend_directory(tmp_path_factory):
    """Return a directory with a distribution of ``fake_backends``."""
    directory = tmp_path_factory.mktemp('backends')
    shutil.copy(fake_backends.__file__, directory)
    dist_info = directory / 'fake_backends-1.dist-info'
    dist_info.mkdir()
    (dist_info / 'METADATA').write_text('Name: fake-backends\nVersion: 1\n')
    names = [*fake_backends.__all__, 'Missing']
    (dist_info / 'entry_points.txt').write_text(
        '[heat_sched.backends]\n'
        + ''.join(f'{name} = fake_backends:{name}\n' for name in names)
    )
    return directory


@pytest.fixture(scope='module', autouse=True)
def install_backends(backend_directory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(backend_directory)
        monkeypatch.setenv('PYTHONPATH', str(backend_directory), prepend=':')
        monkeypatch.setattr(
            'stevedore.extension.ExtensionManager.ENTRY_POINT_CACHE', {}
        )
        # Otherwise stevedore writes a cache file in the home directory.
        monkeypatch.setattr('stevedore._cache._c._disable_caching', True)
        yield
    fork_client.stop_servers()
    sys.modules.pop('fake_backends', None)


@parametrize_isolation
@pytest.mark.parametrize('backend', ['joint', 'Printing'])
def test_plan_feasible_request_returns_assessment(backend, isolate):
    outcome = planning.plan(
        REQUEST,
        CLOUD,
        backend=backend,
        prefer=Preference.PACK,
        time_limit=30,
        isolate=isolate,
    )

    assert isinstance(outcome, planning.Outcome)
    assert outcome.result.status is Status.PLACED
    assert set(outcome.result.placements.values()) == set(CLOUD.by_name)
    assert outcome.assessment.shortfalls == {'rule': 0}
    assert outcome.problem.prefer is Preference.PACK
    assert outcome.problem.time_limit == 30


@parametrize_isolation
def test_plan_third_party_reason_is_redacted(isolate):
    outcome = planning.plan(
        REQUEST, CLOUD, backend='NameLeaking', isolate=isolate
    )

    assert outcome.result.status is Status.INFEASIBLE
    assert outcome.result.conflict == ('rule',)
    assert outcome.result.reason == (
        '*** (***) and *** in ***, az1, are full; node22 is not a host.'
    )
    assert outcome.result.placements == {}
    assert outcome.assessment is None


@parametrize_isolation
@pytest.mark.parametrize(
    ('backend', 'error_pattern', 'logged_name'),
    [
        ('Raising', 'Raising', 'node2'),
        ('Missing', 'Missing', 'AttributeError'),
        ('PolicyViolating', 'rule', 'node2'),
        ('UnknownConflict', 'conflict', 'node2'),
        ('MalformedResult', 'malformed', 'node2'),
    ],
)
def test_plan_faulty_backend_reveals_host_names_only_in_log(
    backend, error_pattern, logged_name, isolate, caplog
):
    with pytest.raises(BackendFailed, match=error_pattern) as error:
        planning.plan(REQUEST, CLOUD, backend=backend, isolate=isolate)

    assert 'node' not in str(error.value)
    assert error.value.__cause__ is None
    assert logged_name in caplog.text


@pytest.mark.parametrize('backend', ['Killed', 'Exiting'])
def test_plan_terminated_subprocess_raises_backend_failed(backend):
    with pytest.raises(BackendFailed, match=backend):
        planning.plan(REQUEST, CLOUD, backend=backend, isolate=True)


def test_plan_timeout_kills_process_group(backend_directory, monkeypatch):
    monkeypatch.setattr(isolation, 'STARTUP_GRACE_PERIOD', 1)

    with pytest.raises(BackendFailed, match=r'1\.5 s'):
        planning.plan(
            REQUEST, CLOUD, backend='Hanging', time_limit=0.5, isolate=True
        )

    assert_backend_processes_ended(backend_directory)


def assert_backend_processes_ended(backend_directory):
    lock_path = backend_directory / 'lock'
    # This blocks while any of them is running.
    with lock_path.open('a') as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    assert lock_path.read_text() == ''


def solve_isolated(backend):
    return planning.plan(REQUEST, CLOUD, backend=backend, isolate=True).result


def test_plan_kills_children_of_finished_backend(backend_directory):
    assert solve_isolated('Daemonizing').status is Status.UNKNOWN
    assert_backend_processes_ended(backend_directory)


def test_concurrent_solves_share_no_state_and_leak_no_descriptor():
    # The descriptors are the standard streams, the result and the listing.
    assert solve_isolated('Stateful').reason == '1 5'
    descriptors = os.listdir('/proc/self/fd')

    with futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(solve_isolated, ['Stateful'] * 8))

    assert {result.reason for result in results} == {'1 5'}
    assert set(os.listdir('/proc/self/fd')) <= set(descriptors)


def test_output_of_failed_backend_is_logged(caplog):
    with pytest.raises(BackendFailed):
        solve_isolated('Raising')

    assert 'output before the error' in caplog.text


def test_killed_fork_server_is_replaced():
    solve_isolated('Stateful')
    process = fork_client._servers['fake_backends:Stateful'].process
    process.kill()
    process.wait()

    assert solve_isolated('Stateful').status is Status.UNKNOWN


def test_hung_fork_server_is_replaced(monkeypatch):
    solve_isolated('Stateful')
    process = fork_client._servers['fake_backends:Stateful'].process
    process.send_signal(signal.SIGSTOP)

    with monkeypatch.context() as patch:
        patch.setattr(isolation, 'STARTUP_GRACE_PERIOD', 0)
        patch.setattr(fork_client, 'REPLY_GRACE_PERIOD', 0)
        with pytest.raises(BackendFailed, match='could not be run'):
            planning.plan(
                REQUEST,
                CLOUD,
                backend='Stateful',
                time_limit=0.1,
                isolate=True,
            )

    assert process.returncode == -signal.SIGKILL
    assert solve_isolated('Stateful').status is Status.UNKNOWN


def test_changed_python_path_selects_other_module(monkeypatch, tmp_path):
    assert solve_isolated('Stateful').status is Status.UNKNOWN
    (tmp_path / 'fake_backends.py').write_text('')
    monkeypatch.setenv('PYTHONPATH', str(tmp_path), prepend=':')

    with pytest.raises(BackendFailed, match='Stateful'):
        solve_isolated('Stateful')


@pytest.mark.parametrize('concurrency', ['threading', 'eventlet'])
def test_killed_engine_leaves_no_process(backend_directory, concurrency):
    """The engine forks during a solve, and its child outlives it."""
    started_path = backend_directory / 'started'
    started_path.unlink(missing_ok=True)
    with subprocess.Popen(
        [
            sys.executable,
            '-m',
            'tests.unit.planning.fake_engine',
            concurrency,
            started_path,
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as engine:
        try:
            server_id, child_exit_status = map(
                int, engine.stdout.readline().split()
            )
        finally:
            engine.kill()

        assert child_exit_status == 0
        assert_backend_processes_ended(backend_directory)
        polling.wait_until(
            lambda: not is_process_running(server_id), 'the end of the server'
        )


def is_process_running(process_id):
    try:
        return bool(Path(f'/proc/{process_id}/cmdline').read_bytes())
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_plan_isolated_backend_is_not_imported_in_parent():
    sys.modules.pop('fake_backends', None)

    planning.plan(REQUEST, CLOUD, backend='Printing', isolate=True)

    assert 'fake_backends' not in sys.modules


def test_solver_subprocess_imports_neither_stevedore_nor_matcher(
    backend_directory,
):
    planning.plan(REQUEST, CLOUD, backend='ModuleRecorder', isolate=True)

    modules = set(json.loads((backend_directory / 'modules.json').read_text()))
    assert 'heat_sched_plugins.planning.solver.joint' in modules
    assert not modules & {
        'heat_sched_plugins.planning.matching',
        'heat_sched_plugins.planning.planner',
        'stevedore',
    }


def test_package_unknown_attribute_raises_attribute_error():
    assert not hasattr(planning, 'unknown')


def test_plan_unknown_backend_lists_installed_backends():
    with pytest.raises(ConfigurationError, match="'jiont'.*Printing, .*joint"):
        planning.plan(REQUEST, CLOUD, backend='jiont')


@pytest.mark.parametrize('seconds', [0, -1, float('nan'), float('inf')])
def test_plan_invalid_time_limit_is_rejected(seconds):
    with pytest.raises(InvalidInput, match='time limit'):
        planning.plan(REQUEST, CLOUD, time_limit=seconds)
