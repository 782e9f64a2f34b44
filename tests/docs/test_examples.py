"""The examples of the pages that need no large package."""

import shutil

import fake_cuda
import manual
import pytest

ELSEWHERE = manual.WITH_PYTORCH + manual.WITH_TUNERS
PAGES = [e for e in manual.PAGES if e not in ELSEWHERE and manual.script_of(e.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=manual.name_of)
def test_examples_run(page, tmp_path, tmp_path_factory):
    how = {}
    if page.stem in ("cuda", "export") and not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    if page.stem == "cuda":
        how["environment"] = fake_cuda.environment(tmp_path_factory.mktemp("driver"))
    fault = manual.run(page.read_text(), tmp_path, **how)
    assert not fault, fault


def test_a_failing_example_is_reported_at_its_line(tmp_path):
    text = "# Title\n```python\nx = 1\n```\n```text\nnot run\n```\n```python\nassert x == 2\n```\n"
    fault = manual.run(text, tmp_path)
    assert "line 9" in fault and "AssertionError" in fault


def test_files_commands_and_output_are_followed(tmp_path):
    text = '```c title="a.c"\nint a;\n```\n```sh\ncat a.c\n```\n```text title="Output"\nint a;\n```'
    assert not manual.run(text, tmp_path)
    assert "has not printed" in manual.run(text.replace("cat a.c", "true"), tmp_path)
    assert "CalledProcessError" in manual.run(text.replace("cat a.c", "false\ncat a.c"), tmp_path)
