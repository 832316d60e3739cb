"""Read templates and environments with Heat's client, within limits."""

import contextlib
import json
import re
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any

import yaml
from heat.common import environment_format, exception
from heatclient import exc as client_errors
from heatclient.common import template_utils, utils

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.stacks import yaml_limits

MAX_FILE_BYTES = 64 * 2**20

#: A no-break space where YAML needs a space: as indentation, after "key:" or
#: "-", or around a value. YAML parses it as a part of the name or value.
_MISPLACED_NO_BREAK_SPACE = re.compile(r'^(-|\S+:)?\xa0|\xa0$')

_LIST_SECTIONS = (
    environment_format.ENCRYPTED_PARAM_NAMES,
    environment_format.EVENT_SINKS,
)
_INPUT_ERRORS = (
    client_errors.CommandError,
    exception.HeatException,
    urllib.error.URLError,
    AttributeError,
    OverflowError,
    TypeError,
    ValueError,
)

#: The content of each referenced file, by URL.
Files = dict[str, Any]


@contextlib.contextmanager
def translate_errors(source: str) -> Iterator[None]:
    """Raise Heat's errors as InvalidInput that names ``source``."""
    try:
        yield
    except RecursionError:
        raise InvalidInput(
            f'{source}: the templates include themselves, refer to each other '
            f'in a cycle, or nest too deeply.'
        ) from None
    except _INPUT_ERRORS as error:
        raise InvalidInput(f'{source}: {error}') from None


def read_template(path: str) -> tuple[Files, dict[str, Any]]:
    """Return the files that a template references, and its content."""
    url = utils.normalise_file_path_to_url(path)
    with translate_errors(path):
        if not (content := _read_bounded(url)):
            raise ValueError('the file is empty.')
        try:
            files, template = template_utils.get_template_contents(
                template_object=url, object_request=_Fetcher(url, content)
            )
        except client_errors.CommandError:
            # Checked only on failure, since a valid description may have them.
            _check_no_break_spaces(content)
            raise
    return files, template


def read_environment(path: str) -> tuple[Files, dict[str, Any]]:
    """Return an environment's files, including itself, and its content."""
    url = utils.normalise_file_path_to_url(path)
    with translate_errors(path):
        content = _read_bounded(url)
        _check_no_break_spaces(content)
        files, sections = template_utils.process_environment_and_files(
            url,
            env_path_is_object=bool,
            object_request=_Fetcher(url, content),
        )
        environment_format.validate(sections)
        for name, section in sections.items():
            is_list = name in _LIST_SECTIONS
            if not isinstance(section, list if is_list else dict):
                raise ValueError(
                    f'the section {name} must be a '
                    f'{"list" if is_list else "map"}.'
                )
        return files | {url: json.dumps(sections)}, sections


class _Fetcher:
    """An ``object_request`` that checks each file before Heat's client.

    The client parses what it fetches, with no limit on size or expansion.
    """

    def __init__(self, root_url: str, root_content: bytes) -> None:
        self._contents = {root_url: root_content}

    def __call__(self, method: str, url: str) -> bytes:
        if url not in self._contents:
            with translate_errors(url):
                _read_bounded(url)
            # This encodes a binary file as the client sends it to Heat.
            self._contents[url] = utils.read_url_content(url)
        return self._contents[url]


def _read_bounded(url: str) -> bytes:
    with urllib.request.urlopen(url) as file:
        content: bytes = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(
            f'the file is larger than {MAX_FILE_BYTES >> 20} MiB.'
        )
    yaml_limits.check_expansion(content)
    return content


def _check_no_break_spaces(content: bytes) -> None:
    for event in yaml_limits.iter_events(content):
        if (
            isinstance(event, yaml.ScalarEvent)
            and not event.style
            and _MISPLACED_NO_BREAK_SPACE.search(event.value)
        ):
            raise yaml_limits.make_error(
                event,
                f'{event.value[:40]!r} has a no-break space. Replace it with '
                f'a space, or quote the value',
            )
