"""Import a filter, and record the imports of this package's modules."""

import builtins
import importlib
import sys
from unittest import mock

_PACKAGE = 'heat_sched_plugins'


def record_imports(service):
    """Return the modules that the service's filter imports.

    Call it before anything else imports the package.
    """
    names = set()
    original_import = builtins.__import__

    def import_module(name, module_globals=None, *args, **kwargs):
        if (module_globals or {}).get('__name__', '').startswith(_PACKAGE):
            names.add(name)
        return original_import(name, module_globals, *args, **kwargs)

    assert _PACKAGE not in sys.modules
    with mock.patch.object(builtins, '__import__', import_module):
        importlib.import_module(f'{_PACKAGE}.filters.{service}')
    return sorted(names | {name for name in sys.modules if 'heat' in name})
