"""The guides as they are written, and the page on PyTorch. `make test-torch` runs these."""

import manual
import pytest

pytest.importorskip("transformers")


@pytest.mark.parametrize("page", manual.WITH_PYTORCH, ids=manual.name_of)
def test_examples_run(page, tmp_path):
    fault = manual.run(page.read_text(), tmp_path)
    assert not fault, fault
