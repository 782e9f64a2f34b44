import os

import numpy as np
import onnx
import pytest

import metaschedule as ms


@pytest.fixture
def save(model):
    """Saves `x + [1, 2] + [10, 20]` with its weight and its constant in the file "weights"."""

    def write(folder, location="weights"):
        m = model()
        constant = m.Constant(value=onnx.numpy_helper.from_array(np.float32([10, 20])))
        proto = m.finish(m.Sum(m.input("x", 2), np.float32([1, 2]), constant))
        folder.mkdir(parents=True)
        path = folder / "model.onnx"
        options = {"location": "weights", "size_threshold": 0, "convert_attribute": True}
        onnx.save(proto, path, save_as_external_data=True, **options)
        proto = onnx.load(path, load_external_data=False)
        for tensor in (proto.graph.initializer[0], proto.graph.node[0].attribute[0].t):
            next(e for e in tensor.external_data if e.key == "location").value = location
        path.write_bytes(proto.SerializeToString())
        return path

    return write


def move_behind_a_link(file, goal):
    goal.parent.mkdir(exist_ok=True)
    file.rename(goal)
    file.symlink_to(os.path.relpath(goal, file.parent))


def run(path):
    return ms.from_onnx(path).evaluate(x=np.float32([100, 200]))[0].tolist()


@pytest.mark.parametrize("folder", ["snapshots/1a2b", "snapshots/1a2b/onnx"])
def test_a_model_in_the_hugging_face_cache(save, tmp_path, monkeypatch, folder):
    path = save(tmp_path / "models--a--b" / folder)
    for file, blob in ((path.with_name("weights"), "77"), (path, "88")):
        move_behind_a_link(file, tmp_path / "models--a--b" / "blobs" / blob)
        assert run(path) == [111, 222]
    (tmp_path / "short").symlink_to(path.parent)
    assert run(tmp_path / "short" / "model.onnx") == [111, 222]
    monkeypatch.chdir(path.parent)
    assert run("model.onnx") == [111, 222]
    (tmp_path / "models--a--b" / "blobs" / "77").unlink()
    with pytest.raises(ms.FormatError, match=r"'weights', but .*77 is missing"):
        run(path)


def test_a_link_within_the_folder(save, tmp_path):
    path = save(tmp_path / "model")
    move_behind_a_link(path.with_name("weights"), path.parent / "data" / "v2")
    assert run(path) == [111, 222]


@pytest.mark.parametrize("goal", ["private/file", "blobs/file", "repo/file", "repo/snapshots/2/a"])
def test_a_link_to_anywhere_else_is_refused(save, tmp_path, goal):
    path = save(tmp_path / "repo/snapshots/1")
    move_behind_a_link(path.with_name("weights"), tmp_path / goal)
    with pytest.raises(ms.FormatError, match=f"leads to .*{goal}"):
        run(path)


@pytest.mark.parametrize("location", ["../../blobs/file", "a/../../../blobs/file", "{}/blobs/file"])
def test_a_path_out_of_the_folder_is_refused(save, tmp_path, location):
    path = save(tmp_path / "snapshots/1", location.format(tmp_path))
    move_behind_a_link(path.with_name("weights"), tmp_path / "blobs/file")
    with pytest.raises(ms.FormatError, match="within the model's folder"):
        run(path)


@pytest.mark.parametrize(
    ("version", "error"), [(1, ms.WorkloadError), (2, ms.WorkloadError), (8, ms.FormatError)]
)
def test_a_model_without_an_opset_is_refused_by_its_version(model, version, error):
    m = model()
    proto = m.finish(m.Softmax(m.input("x", 2, 3)))
    proto.ir_version = version
    del proto.opset_import[:]
    with pytest.raises(error, match=f"IR version {version} .* no opset"):
        ms.from_onnx(proto)
