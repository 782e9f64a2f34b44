"""Settings for all tests. Helpers that several of them share are in `tests/support`."""

import sys

import pytest
from hypothesis import HealthCheck, settings

from metaschedule.compiler.intrinsics import base
from metaschedule.compiler.schedule import kinds

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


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
