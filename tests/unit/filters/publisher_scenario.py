"""Fork while a publisher runs, as nova-scheduler does, and print JSON."""

import sys

if sys.argv[1] == 'eventlet':
    import eventlet

    eventlet.monkey_patch()

import json
import os
import threading
import time

from heat_sched_plugins import exception
from heat_sched_plugins.filters.publisher import Publisher, PublishTask

FAILURE_COUNT = 2
#: Seconds. Each run of the task holds the lock for almost all of its period.
RUN_DURATION, INTERVAL = 0.02, 0.001


def main():
    library_lock = threading.Lock()
    process_ids = []
    published = threading.Semaphore(0)

    def publish():
        process_ids.append(os.getpid())
        if len(process_ids) <= FAILURE_COUNT:
            raise exception.ServiceUnavailable('The database is down.')
        with library_lock:
            published.release()
            time.sleep(RUN_DURATION)

    publisher = Publisher([PublishTask(publish, INTERVAL)])
    publisher.start()
    published.acquire()
    if not (child_id := os.fork()):
        is_lock_held = library_lock.locked()
        publisher.start()
        time.sleep(2 * RUN_DURATION)
        os._exit(is_lock_held + 2 * (os.getpid() in process_ids))
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1])
    run_count = len(process_ids)
    while len(process_ids) == run_count:
        published.acquire()
    results = {
        'child inherits held lock': bool(exit_code & 1),
        'child publishes': bool(exit_code & 2),
        'parent run count': len(process_ids),
    }
    print(json.dumps(results))


if __name__ == '__main__':
    main()
