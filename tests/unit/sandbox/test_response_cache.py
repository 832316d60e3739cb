"""The response cache of ``--quick`` never serves a stale response."""

import pytest
import webob

from heat_sched_plugins.sandbox.services import response_cache


class CountingApplication:
    """Responds with the number of requests that it has received."""

    def __init__(self):
        self.request_count = 0
        self.status_code = 200
        self.callbacks = []

    def __call__(self, environ, start_response):
        self.request_count += 1
        response = webob.Response(str(self.request_count), self.status_code)
        if self.callbacks:
            self.callbacks.pop()()
        return response(environ, start_response)


@pytest.fixture
def application():
    return CountingApplication()


@pytest.fixture
def send_request(application):
    cache = response_cache.wrap_application('nova', application)

    def send_to_cache(path='/v2.1/flavors', method='GET', token='a'):
        request = webob.Request.blank(
            path, method=method, headers={'X-Auth-Token': token}
        )
        return int(request.get_response(cache).text)

    return send_to_cache


def test_get_is_cached_until_write(send_request):
    assert [send_request(), send_request()] == [1, 1]
    send_request('/v2.1/flavors/1', 'DELETE')
    assert send_request() == 3


def test_get_is_cached_per_token_and_query(send_request):
    assert send_request() == 1
    assert send_request(token='b') == 2
    assert send_request('/v2.1/flavors?limit=1') == 3


def test_get_of_other_path_is_not_cached(send_request):
    assert [send_request('/v2.1/servers') for _ in range(2)] == [1, 2]


def test_server_error_is_not_cached(application, send_request):
    application.status_code = 503
    assert [send_request(), send_request()] == [1, 2]


def test_get_concurrent_with_write_is_not_cached(application, send_request):
    application.callbacks.append(lambda: send_request(method='POST'))
    assert [send_request(), send_request()] == [1, 3]
