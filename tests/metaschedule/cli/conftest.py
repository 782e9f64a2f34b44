import json
from typing import NamedTuple

import pytest

from metaschedule.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must fail with one message of ours, and gives the message."""

    def run(*words):
        outcome = cli(*words)
        assert outcome.code == 1, outcome
        assert "error: " in outcome.err and "Traceback" not in outcome.err
        return outcome.err.partition("error: ")[2].strip()

    return run
