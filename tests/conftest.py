"""Settings for all tests. Helpers that several of them share are in `tests/support`."""

import sys

import pytest
from hypothesis import HealthCheck, settings

from metaschedule.compiler.intrinsics import base
from metaschedule.compiler.schedule import kinds
from metaschedule.measurement import core_locks

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_core_locks(tmp_path_factory):
    """No test asserts a speed, so the processes of a test run need not wait for each other."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(core_locks.FOLDER_VARIABLE, str(tmp_path_factory.mktemp("locks")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def forget_primitives():
    """Unloads plug-in primitives and intrinsics, when called and after the test."""

    def forget():
        for each in base.outside():
            del base.INTRINSICS[each.name]
        for name in kinds.KINDS.keys() - kinds.BUILT_IN:
            module = kinds.KINDS.pop(name).run.__module__
            kinds.SAMPLERS.discard(name)
            if module.startswith("_metaschedule_file_"):
                sys.modules.pop(module, None)

    yield forget
    forget()
