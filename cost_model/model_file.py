"""A saved model: a zip file of JSON and little-endian numbers. It names no code.

header.json   version, objective, slope, settled, options, trained_on, the names of features and
              tasks, and for each layer the number of nodes in each of its trees. Formats 1 and 2
              have no options and no trained_on, which follow from the rest.
nodes         all trees, one after another (see `trees.NODE`)
features      float32, a row for each example        seconds   float64        tasks   int64
cut           a byte for each example: 1 where its seconds are a lower bound. Format 1 has none.
"""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

import metaschedule as ms
from cost_model.learned import OPTIONS, PRETRAINED, PRIORS, records_by_workload
from cost_model.trees import NODE, Trees

FORMAT_VERSION = 3
MAX_BYTES = 2**30
MAX_NODES = 2_000_000
MAX_TREES = 20_000
_MAX_HEADER_BYTES = 2**25
_MALFORMED = (
    zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, OverflowError,
    RuntimeError,
)  # fmt: skip


@dataclass(frozen=True)
class ModelFile:
    """The trees, and the examples that they came from, so that learning can go on."""

    objective: str
    slope: float
    settled: int
    names: list[str]
    task_names: list[str]
    layers: list[Trees]
    features: np.ndarray
    seconds: np.ndarray
    tasks: np.ndarray
    cut: np.ndarray
    options: dict[str, Any]
    trained_on: dict[str, int]

    def write(self, path: str | os.PathLike[str]) -> None:
        layers = [layer.nodes() for layer in self.layers]
        header = {
            "version": FORMAT_VERSION,
            "objective": self.objective,
            "slope": self.slope,
            "settled": self.settled,
            "options": self.options,
            "trained_on": self.trained_on,
            "features": self.names,
            "tasks": self.task_names,
            "layers": [[len(tree) for tree in layer] for layer in layers],
        }
        members = {
            "header.json": json.dumps(header).encode(),
            "nodes": b"".join(tree.tobytes() for layer in layers for tree in layer),
            "features": self.features.astype("<f4").tobytes(),
            "seconds": self.seconds.astype("<f8").tobytes(),
            "tasks": self.tasks.astype("<i8").tobytes(),
            "cut": self.cut.astype("u1").tobytes(),
        }
        if sum(map(len, members.values())) > MAX_BYTES:
            raise ms.ArgumentError("a saved model holds at most 1 GiB. Train it on fewer records.")
        with ms.replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as packed:
            for name, data in members.items():
                packed.writestr(name, data)

    @staticmethod
    def read(path: str | os.PathLike[str]) -> ModelFile:
        try:
            with zipfile.ZipFile(path) as archive:
                return _parse(archive)
        except OSError as error:
            raise ms.FormatError(f"cannot read the model {path}: {error.strerror}") from None
        except _MALFORMED as error:
            raise ms.FormatError(f"{path} is not a saved model: {error!s:.100}") from None


def _parse(archive: zipfile.ZipFile) -> ModelFile:
    def member(name: str) -> bytes:
        info = archive.getinfo(name)
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is compressed in an unknown way")
        with archive.open(info) as file:
            return file.read(info.file_size)  # never more than was declared

    unpacked = sum(each.file_size for each in archive.infolist())
    if unpacked > MAX_BYTES or archive.getinfo("header.json").file_size > _MAX_HEADER_BYTES:
        raise ValueError("it unpacks to more than the limit of 1 GiB, or of 32 MiB for its header")
    header = json.loads(member("header.json"))
    if header["version"] not in (1, 2, FORMAT_VERSION):
        raise ms.FormatError(
            f"{archive.filename} has format {header['version']!r:.20}. Upgrade metaschedule."
        )
    names, task_names = ([str(name) for name in header[key]] for key in ("features", "tasks"))
    slope, settled = float(header["slope"]), int(header["settled"])
    counts = [[int(count) for count in layer] for layer in header["layers"]]
    flat = [count for layer in counts for count in layer]
    if len(counts) > 2 or len(flat) > MAX_TREES or sum(flat) > MAX_NODES:
        raise ValueError(f"it has more than 2 layers, {MAX_TREES} trees or {MAX_NODES} nodes")
    nodes = np.frombuffer(member("nodes"), NODE)
    seconds = np.frombuffer(member("seconds"), "<f8")
    tasks = np.frombuffer(member("tasks"), "<i8")
    cut = np.frombuffer(bytes(len(tasks)) if header["version"] == 1 else member("cut"), "u1") > 0
    features = np.frombuffer(member("features"), "<f4").reshape(len(seconds), len(names))
    if not (
        sum(flat) == len(nodes)
        and all(layer and min(layer) > 0 and names for layer in counts)
        and 0 <= settled <= len(seconds) == len(tasks) == len(cut)
        and (names or not len(seconds))
        and np.array_equal(np.unique(tasks), np.arange(len(set(task_names))))
        and len(set(task_names)) == len(task_names)
        and 0 <= slope <= 2
        and (seconds >= 0).all()
        and all((np.abs(each) < 1e31).all() for each in (features, nodes["value"], nodes["gain"]))
    ):
        raise ValueError("its parts do not fit together")
    trees = iter(np.split(nodes, np.cumsum(flat, dtype=int)))
    layers = [Trees.from_nodes([next(trees) for _ in layer], len(names)) for layer in counts]
    if header["version"] < 3:
        header["options"] = _implied_options(names, bool(header.get("process")))
        header["trained_on"] = records_by_workload(task_names, tasks)
    options = {name: header["options"][name] for name in OPTIONS}
    if any(value not in ("auto", *OPTIONS[name]) for name, value in options.items()):
        raise ValueError(f"it has unknown options: {options}")
    if options["prior"] in PRIORS and layers and PRIORS[options["prior"]] not in names:
        raise ValueError("its prior is none of its features")
    trained_on = {key: int(count) for key, count in dict(header["trained_on"]).items()}
    rows = features, seconds, tasks, cut, options, trained_on
    return ModelFile(str(header["objective"]), slope, settled, names, task_names, layers, *rows)


def _implied_options(names: list[str], process: bool) -> dict[str, Any]:
    """In formats 1 and 2 the features decided the parts, and `process` switched both kernels."""
    if not names:
        return dict.fromkeys(OPTIONS, "auto") | {"process": "auto" if process else False}
    return {
        "prior": next((name for name, column in PRIORS.items() if column in names), "none"),
        "head_start": "auto",
        "process": process,
        "refiner": process and PRETRAINED in names,
        "trees": "cautious" if PRETRAINED in names else "standard",
    }
