"""These tests need the extra `torch`. Without it they are not even imported.

`make test` leaves them out in any case, and `make test-torch` runs them.
"""

import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture
def exports(monkeypatch):
    """The graphs that the back end makes."""
    import torch

    from metaschedule.models.pytorch import backend, modules

    def graph_of(*args, **kwargs):
        made.append(modules.graph_of(*args, **kwargs))
        return made[-1]

    made = []
    torch.compiler.reset()
    monkeypatch.setattr(backend, "graph_of", graph_of)
    return made
