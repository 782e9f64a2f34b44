"""Read an ONNX file, with the weights that lie beside it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from metaschedule.core.errors import ArgumentError, FormatError, MetaScheduleError, WorkloadError

MIN_OPSET = 7  # broadcasting had other rules before
STANDARD_DOMAINS = ("", "ai.onnx")


def load(path: Any) -> Any:
    """The model at `path`, or `path` itself if it is one, with its own functions expanded."""
    try:
        import onnx.inliner
    except ImportError:
        raise MetaScheduleError("ONNX models need: pip install 'metaschedule[onnx]'") from None
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    if isinstance(path, onnx.ModelProto):
        return _expanded(path)
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"from_onnx takes a path or an onnx.ModelProto, not {path!r:.60}")
    try:
        model = _expanded(onnx.load(path, format="protobuf", load_external_data=False))
        attributes = [each.t for node in model.graph.node for each in node.attribute]
        for tensor in (*model.graph.initializer, *attributes):
            if tensor.data_location == tensor.EXTERNAL:
                _load_weights(tensor, Path(path))
    except OSError as error:
        reason = error.strerror or error
        raise ArgumentError(f"cannot read {error.filename or path}: {reason}") from None
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise FormatError(f"{path} is not a whole ONNX model: {error}") from None
    return model


def opset_of(model: Any) -> int:
    """The version of the standard operators, or 0 if the model uses none."""
    listed = [each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS]
    opset = int(max(listed, default=0))
    if opset >= MIN_OPSET or not any(n.domain in STANDARD_DOMAINS for n in model.graph.node):
        return opset
    if listed:
        raise WorkloadError(
            f"the model has opset {opset}, and {MIN_OPSET} is the oldest that is supported. "
            "Convert it with onnx.version_converter."
        )
    if model.ir_version < 3:
        raise WorkloadError(
            f"the model has IR version {model.ir_version} and names no opset, which means opset 1, "
            f"and {MIN_OPSET} is the oldest that is supported. Export it again."
        )
    raise FormatError(
        f"the model has IR version {model.ir_version} but names no opset for ONNX's operators, "
        "so their meaning is unknown. Export it again, or add the opset to its opset_import."
    )


def _expanded(model: Any) -> Any:
    import onnx.inliner

    if not model.graph.output:
        raise FormatError("this is not an ONNX model, or one without outputs")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _load_weights(tensor: Any, model: Path) -> None:
    """onnx follows no link, so it is given the file that the link leads to."""
    from onnx.external_data_helper import load_external_data_for_tensor

    entries = [each for each in tensor.external_data if each.key == "location"]
    file = _weights_file(entries[-1].value if entries else "", model)
    entries[-1].value = file.name
    load_external_data_for_tensor(tensor, str(file.parent))
    tensor.data_location = tensor.DEFAULT


def _weights_file(location: str, model: Path) -> Path:
    """Where `location` leads. A model from a stranger must not read the user's other files."""
    folder = Path(os.path.realpath(model.parent))
    file = Path(os.path.realpath(folder / location))
    # Hugging Face's cache links each file under snapshots/ to one in the blobs/ beside it.
    stores = [each.parent / "blobs" for each in folder.parents if each.name == "snapshots"]
    escapes = os.path.isabs(location) or Path(os.path.normpath(location)).parts[:1] == ("..",)
    if escapes or not (file.is_relative_to(folder) or file.parent in stores):
        raise FormatError(
            f"{model} keeps weights in {location!r}, which leads to {file}. Only relative paths "
            "within the model's folder, and a Hugging Face cache's own links, are followed. "
            "If you trust the file, copy it beside the model."
        )
    if not file.is_file():
        raise FormatError(f"{model} keeps weights in {location!r}, but {file} is missing")
    return file
