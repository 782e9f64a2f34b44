"""A tensor program with its arguments: the unit that is tuned, stored and compiled."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir import bounds, nodes
from metaschedule.compiler.ir.arg_info import ArgInfo, ScalarInfo, TensorInfo
from metaschedule.compiler.ir.decode import decode
from metaschedule.compiler.ir.encode import encode
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.oracle import Oracle
from metaschedule.compiler.ir.overflow import OverflowCheck
from metaschedule.compiler.ir.program import Buffer
from metaschedule.compiler.ir.signature import Signature, as_array, as_scalar
from metaschedule.core.digest import digest
from metaschedule.core.errors import ArgumentError, FormatError, WorkloadError, suggest
from metaschedule.core.tunable import PROGRAMS, Tunable

FORMAT_VERSION = 1


class Workload(Tunable):
    """The program that computes `outputs` from `inputs`, which are tensors and scalars.

    Two workloads are equal when they compute the same, whatever they and their tensors are called.
    `samples` gives, by name, the inputs to tune with that cannot be random, such as indices: a
    value, or a function that takes the sizes as keywords. They are not stored.

    `key` identifies the computation, its shapes, its ranges and which inputs are constant. A name
    that is repeated gets a suffix: `compute`, `compute_1`.
    """

    features = "plan"
    _kind_name = PROGRAMS

    def __init__(
        self,
        inputs: Sequence[Tensor | Expr],
        outputs: Sequence[Tensor] | Tensor,
        name: str = "main",
        samples: Mapping[str, Any] | None = None,
    ) -> None:
        outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        self._define(str(name), *json.loads(json.dumps(encode(list(inputs), outputs))))
        self.samples = dict(samples or {})
        known = [info.name for info in self._signature.inputs]
        for given in self.samples:
            if given not in known:
                hint = suggest(given, known)
                raise WorkloadError(f"samples: no input is named {given!r}. {hint}")

    def _define(self, name: str, definition: Any, names: Any) -> None:
        self.name = name
        self.samples = {}
        self._definition, self._names = definition, names
        self._program = program = decode(definition, names)
        self.key = digest(definition)
        inputs = [
            _describe(each) if isinstance(each, Buffer) else ScalarInfo(each.dtype, each.name)
            for each in program.inputs
        ]
        outputs = [_describe(each) for each in program.outputs]
        self._signature = Signature(inputs, outputs, [size.name for size in program.sizes])
        self._checked = bounds.check(program)

    @property
    def args_info(self) -> list[ArgInfo]:
        """The inputs in call order, then the outputs."""
        return [*self._signature.inputs, *self._signature.outputs]

    @property
    def size_names(self) -> tuple[str, ...]:
        """The names of its symbolic sizes."""
        return self._signature.sizes

    @property
    def tuning_sizes(self) -> dict[tuple[int, ...], float]:
        """The combinations of sizes that candidates are timed at, with their weights."""
        return dict(self._program.tuning_sizes)

    @functools.cached_property
    def family(self) -> str:
        """A key shared by the workloads that differ only in shapes and constants."""

        def outline(node: Any) -> Any:
            if not isinstance(node, list) or node[0] in ("const", "symbol"):
                return None
            if node[0] == "load":
                return [node[1], len(node)]
            return [node[0], *map(outline, node[1:])] if "load" in json.dumps(node) else None

        def summary(tensor: Any) -> list[Any]:
            body = outline(tensor.get("body"))
            return [tensor["dtype"], len(tensor["shape"]), tensor.get("reducer"), body]

        return digest(list(map(summary, self._definition["tensors"])))

    def flops(self, **sizes: int) -> float:
        """Arithmetic operations on data; without `sizes`, the weighted geometric mean."""
        if self.size_names and not sizes:
            return math.prod(
                max(self.flops(**dict(zip(self.size_names, point))), 1) ** weight
                for point, weight in self._program.tuning_sizes.items()
            )
        self._check_sizes(sizes)
        return sum(
            (_operations(stage.body) + bool(stage.reducer))
            * math.prod(max(extent.evaluate(sizes), 0) for extent in stage.extents.values())
            for stage in self._program.stages
        )

    def _check_sizes(self, sizes: Mapping[str, int]) -> None:
        if set(sizes) != set(self.size_names):
            raise ArgumentError(f"{self.name} has the sizes {self.size_names}, not {tuple(sizes)}")

    def evaluate(self, *arguments: Any) -> Any:
        """The output, or a tuple of several, computed slowly by NumPy."""
        oracle = self._oracle(arguments)
        results = tuple(oracle.whole(output.name) for output in self._program.outputs)
        return results[0] if len(results) == 1 else results

    def _oracle(self, arguments: Sequence[Any]) -> Oracle:
        return Oracle(self._program, self._named(arguments))

    def _named(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """The checked arguments and the sizes, by name."""
        self._signature.check_count(len(arguments))
        values = {
            info.name: np.asarray(as_array(value, info.name), order="C")
            if isinstance(info, TensorInfo)
            else as_scalar(value, info)
            for info, value in zip(self._signature.inputs, arguments)
        }
        return values | self._infer_sizes(values)

    def _infer_sizes(self, values: Mapping[str, Any]) -> dict[str, int]:
        """The sizes of a call with these inputs, if it is valid."""
        sizes = self._signature.infer([values[info.name] for info in self._signature.inputs])
        self._overflow_check({**values, **sizes})
        return sizes

    @functools.cached_property
    def _overflow_check(self) -> OverflowCheck:
        return OverflowCheck(self._program)

    def as_json(self) -> dict[str, Any]:
        """The stored form."""
        data = {"name": self.name, "definition": self._definition, "names": self._names}
        return {"version": FORMAT_VERSION, **json.loads(json.dumps(data))}

    @staticmethod
    def from_json(data: Any) -> Workload:
        """The workload that `as_json` stored."""
        match data:
            case {"version": 1, "name": str(name), "definition": definition, "names": names}:
                workload = Workload.__new__(Workload)
                workload._define(name, definition, names)
                return workload
            case {"version": int(version)} if version > FORMAT_VERSION:
                raise FormatError(f"this workload has format {version}. Upgrade metaschedule.")
        raise FormatError(f"not a workload: {data!r:.100}")

    @functools.cached_property
    def _text(self) -> str:
        return json.dumps(self.as_json())

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_text, (self._text,)

    def _input_shapes(self) -> list[tuple[Any, ...]]:
        return [info.shape for info in self._signature.inputs if isinstance(info, TensorInfo)]

    def _extents(self) -> list[float]:
        """The logarithm of each loop's extent, averaged over the sizes that it is tuned for."""
        points = [(dict(zip(self.size_names, at)), w) for at, w in self.tuning_sizes.items()]
        return [
            sum(weight * math.log2(max(extent.evaluate(sizes), 1)) for sizes, weight in points)
            for stage in self._program.stages
            for extent in stage.extents.values()
        ]

    def _definition_text(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        arguments = [
            f"{info.name}: {info.dtype}"
            + (f"[{', '.join(map(str, info.shape))}]" if isinstance(info, TensorInfo) else "")
            for info in self.args_info
        ]
        count = len(self._signature.inputs)
        return f"{self.name}({', '.join(arguments[:count])}) -> {', '.join(arguments[count:])}"

    def __str__(self) -> str:
        lines = [repr(self)]
        for stage in self._program.stages:
            body = nodes.show(stage.body)
            if stage.reducer:
                axes = ", ".join(f"{axis.name} < {size}" for axis, size in stage.reduced.items())
                body = f"{stage.reducer}({body}, {axes})"
            lines.append(f"    {nodes.show(nodes.load(stage.buffer, stage.axes))} = {body}")
        return "\n".join(lines)


@functools.lru_cache(maxsize=256)
def _from_text(text: str) -> Workload:
    return Workload.from_json(json.loads(text))


def _describe(buffer: Buffer) -> TensorInfo:
    return TensorInfo(buffer.dtype, [str(each) for each in buffer.shape], buffer.name)


def _operations(node: nodes.Node) -> int:
    if isinstance(node, nodes.Load) or not nodes.loads(node):
        return 0
    own = not nodes.is_op(node, "select", "cast")
    return own + sum(map(_operations, node.args))
