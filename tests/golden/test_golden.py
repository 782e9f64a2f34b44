"""No key ever changes, and no kernel unless `LOWERING` rises."""

import golden
import pytest


def test_keys_and_llvm_text_are_those_on_file():
    on_file, found = golden.DIGESTS.read_text().splitlines(), list(golden.lines())
    assert len(on_file) > 300
    assert found == on_file, golden.refusal(on_file, found) or "Run tests/support/golden.py."


def test_the_digests_on_file_are_those_that_their_lowering_was_released_with():
    """This also catches a file that was edited by hand, or deleted and written again."""
    on_file = golden.DIGESTS.read_text().splitlines()
    if released := golden.RELEASED.get(on_file[0]):
        count, checksum = released
        assert golden.checksum(on_file[:count]) == checksum, "Raise LOWERING in version.py."


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (["lowering 2", "a w c other"], "raise LOWERING"),
        (["lowering 1", "a w c code"], "must not fall"),
        (["lowering 3", "a w other code"], "keys of a"),
        (["lowering 3"], "keys of a"),
        (["lowering 3", "a w c other"], None),
        (["lowering 2", "a w c code", "b w d code"], None),
    ],
)
def test_the_file_is_rewritten_only_for_a_higher_lowering(tmp_path, monkeypatch, new, reason):
    old, file = ["lowering 2", "a w c code"], tmp_path / "digests.txt"
    file.write_text("\n".join(old))
    monkeypatch.setattr(golden, "DIGESTS", file)
    monkeypatch.setattr(golden, "lines", lambda: new)
    if reason:
        with pytest.raises(SystemExit, match=reason):
            golden.rewrite()
    else:
        golden.rewrite()
    assert file.read_text().splitlines() == (old if reason else new)
