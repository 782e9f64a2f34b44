"""The idle threads of BLAS and OpenMP spin, on the cores where kernels are timed next."""

import functools
import sys
from typing import Any

from threadpoolctl import ThreadpoolController


def one_thread() -> Any:
    """A context in which every loaded library uses one thread."""
    return _libraries(len(sys.modules)).limit(limits=1)


@functools.lru_cache(maxsize=1)
def _libraries(modules: int) -> Any:
    """Finding them takes milliseconds, so it is done again only after an import."""
    return ThreadpoolController()
