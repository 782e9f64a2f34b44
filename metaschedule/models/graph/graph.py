"""A whole model: tensor expressions with the values of their weights."""

from __future__ import annotations

import copy
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir.arg_info import TensorInfo
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.signature import as_array
from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import ArgumentError, WorkloadError
from metaschedule.models.graph import attention, fusion, layout, steps, tensors, weights
from metaschedule.models.graph.calls import Interface, apply
from metaschedule.models.graph.narrowing import narrow_weights
from metaschedule.models.graph.precision import HALF, in_bfloat16
from metaschedule.models.graph.quantization import quantize
from metaschedule.models.graph.steps import Network
from metaschedule.models.graph.stored_form import Combination, resolve
from metaschedule.models.graph.tensors import Appended, Constants
from metaschedule.models.graph.winograd import use_winograd


class Graph:
    """The model that computes `outputs` from `inputs`, which `ms.tune` and `ms.compile` take.

    `constants` gives an array for each placeholder that is a weight. The arrays are not copied, so
    leave them unchanged until the graph is compiled. `winograd` allows Winograd's form of wide 3×3
    convolutions, which is faster and rounds more.
    """

    apply = staticmethod(apply)

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor] | Tensor,
        constants: Mapping[Tensor, Any] | None = None,
        name: str = "model",
        winograd: bool = True,
    ) -> None:
        outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        inputs, given = list(inputs), dict(constants or {})
        _check(inputs, outputs, given)
        values: Constants = {}
        fresh = {each: Tensor(each.name, each._shape, each.dtype) for each in inputs}
        for tensor, value in given.items():
            array = as_array(value, tensor.name)
            if array.dtype != tensor.dtype or not tensors.same_shape(array.shape, tensor.shape):
                raise ArgumentError(
                    f"constant {tensor.name!r} must be {tensor.dtype} of shape {tensor.shape}, "
                    f"not {array.dtype} of shape {array.shape}"
                )
            fresh[tensor] = tensors.add_constant(values, array, tensor.name)
        interface = Interface({each.name: fresh[each] for each in inputs}, outputs)
        self._define(str(name), interface, tensors.substitute(outputs, fresh), values, winograd)

    def _define(
        self,
        name: str,
        interface: Interface,
        outputs: list[Tensor],
        constants: Constants,
        winograd: bool,
    ) -> None:
        self.name = name
        self._interface = interface
        self._choice: Combination | None = None
        outputs = weights.fold_scales(fusion.inline(layout.arrange(outputs, constants)), constants)
        for unused in constants.keys() - tensors.in_use(outputs, constants).keys():
            del constants[unused]
        self._plain: Graph | None = None  # without Winograd's form, if it has that
        if winograd and (faster := use_winograd(outputs, constants)) != outputs:
            plain = copy.copy(self)
            plain._finish(attention.simplify(outputs), constants)
            self._plain, outputs = plain, faster
        self._finish(attention.simplify(outputs), constants)

    def _finish(self, outputs: list[Tensor], constants: Constants) -> None:
        self._outputs = fusion.inline(layout.arrange(outputs, constants))
        self._constants = tensors.in_use(self._outputs, constants)

    @property
    def inputs(self) -> list[TensorInfo]:
        """The name, type and shape of each input."""
        return list(self._interface.infos)

    @property
    def outputs(self) -> list[TensorInfo]:
        """The name, type and shape of each output."""
        return list(self._interface.signature.outputs)

    def combined(self, mode: str = "concat", min_branches: int = 3) -> Graph:
        """This graph with parallel dense layers left apart ("none"), concatenated ("concat"),
        stacked ("batch"), or as `ms.tune` finds fastest ("auto")."""
        return self._with((self._choice or Combination()).for_dense(mode, min_branches))

    def quantized(self, bits: int = 4, group: int = 32, activations: str = "float32") -> Graph:
        """This graph with its dense layers' float32 weights rounded to 4 or 8 bits, with a scale
        for each `group` of them. With `activations="int8"`, their inputs are rounded to bytes in
        each call. Parallel layers are combined first."""
        return self._changed(lambda ends, values: quantize(ends, values, bits, group, activations))

    def with_precision(self, dtype: str) -> Graph:
        """With "bfloat16", this graph with the operands of its float32 products and convolutions
        rounded to that type. Sums stay float32. Parallel layers are combined first."""
        if dtype not in ("float32", HALF):
            raise ArgumentError(f'the precision is "float32" or "{HALF}", not {dtype!r:.60}')
        return self._changed(in_bfloat16) if dtype == HALF else self

    def _changed(self, change: Callable[[list[Tensor], Constants], list[Tensor]]) -> Graph:
        constants = dict(self._constants)
        outputs = (self._choice or Combination()).apply(self._outputs, constants)
        other = self._with(None)
        other._finish(change(outputs, constants), constants)
        other._plain = self._plain and self._plain._changed(change)
        return other

    def tasks(self) -> dict[Workload, float]:
        """The distinct workloads, each with the number of times that it runs."""
        return dict(Counter(step.workload for step in self._network.steps))

    def evaluate(self, /, **inputs: Any) -> list[np.ndarray]:
        """The outputs, computed slowly by NumPy. A decoder has no past."""
        if self._plain:
            return self._plain.evaluate(**inputs)
        arrays, sizes = self._interface.accept(inputs)
        network = self._network
        values = network.constants | arrays
        for step in network.steps:
            shapes = zip(step.inputs, step.shapes(sizes))
            arguments = [values[tensors.producer(each)].reshape(shape) for each, shape in shapes]
            values[step.output] = step.workload.evaluate(*arguments, *step.scalars(sizes))
        results = [values[tensors.producer(each)] for each in network.outputs]
        return self._interface.deliver(results, sizes)

    @property
    def _weight_bytes(self) -> int:
        return sum(each.nbytes for each in self._constants.values())

    @functools.cached_property
    def _network(self) -> Network:
        constants = dict(self._constants)
        outputs = (self._choice or Combination()).apply(self._outputs, constants)
        if any(isinstance(each, Appended) for each in tensors.in_order(outputs)):
            outputs = narrow_weights(outputs, constants)
        made = [steps.make_step(group) for group in fusion.groups(outputs)]
        caches = [each for each in tensors.in_order(outputs) if isinstance(each, Appended)]
        return Network(made, outputs, tensors.in_use(outputs, constants), caches)

    def _with(self, chosen: Combination | None) -> Graph:
        other = copy.copy(self)
        other._choice, other._plain = chosen, self._plain and self._plain._with(chosen)
        vars(other).pop("_network", None)
        return other

    def _resolve(self, database: Any, target: Any, tune: Any = None) -> Graph:
        """This graph as it is combined on `target`. Given `tune`, the choice is made and stored."""
        return self._with(resolve(self, database, target, tune))

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{e.name}: {e.dtype}[{', '.join(map(str, e.shape))}]" for e in infos)
            for infos in (self.inputs, self.outputs)
        )
        return f"{self.name}({inputs}) -> {outputs}"

    def __str__(self) -> str:
        calls = [f"    {step.label}: {step.workload!r}" for step in self._network.steps]
        return "\n".join([repr(self), *calls])


def _check(inputs: list[Any], outputs: list[Any], constants: dict[Any, Any]) -> None:
    for each in (*inputs, *constants):
        if not isinstance(each, Tensor) or each._body is not None:
            raise WorkloadError(
                f"a graph's inputs and constants come from te.placeholder, unlike {each!r:.60}"
            )
    names = [each.name for each in inputs]
    if len(set(names)) != len(names) or any(each in constants for each in inputs):
        raise WorkloadError(f"the inputs {names} need distinct names, and none may be a constant")
    if not outputs or not all(isinstance(each, Tensor) for each in outputs):
        raise WorkloadError(f"a graph's outputs are one or more tensors, not {outputs!r:.60}")
    order = tensors.in_order(outputs)
    for symbol in tensors.symbols([*inputs, *order]):
        if symbol.domain is None or not symbol.name.isascii() or not symbol.name.isidentifier():
            raise WorkloadError(
                f"{symbol.name!r} must be a te.var whose name is one word. "
                "Pass a number to a graph as a placeholder of shape ()."
            )
    for tensor in order:
        if tensor._body is not None:
            steps.as_workload([tensor])  # reads outside a tensor cannot be seen once it is a view
        elif tensor not in constants and tensor not in inputs:
            raise WorkloadError(f"{tensor.name!r} is neither among the inputs nor the constants")
