"""`torch.compile(model, backend="metaschedule")`. Only PyTorch imports this, by its entry point."""

from __future__ import annotations

import contextlib
import functools
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from metaschedule.compiler.ir.dtypes import in_memory
from metaschedule.core.errors import ArgumentError, WorkloadError, suggest
from metaschedule.models.deploy.compile import compile as compile_best
from metaschedule.models.pytorch import partition
from metaschedule.models.pytorch.modules import graph_of
from metaschedule.tuning.tune import tune

_OPTIONS = ("trials", "time_limit", "database", "target", "freeze")
_KEPT = 64  # sets of weights that one piece of code may serve, as the layers of a model do
_MOST_VALUES = 8  # of the floats that go with one set of weights
_LEAST_TUNED = 128
_PLAIN_TENSORS = torch.Tensor, torch.nn.Parameter


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode not in (None, "default"):
        raise ArgumentError(f'there is no mode {mode!r}. Give a budget: options={{"trials": 64}}')
    for name in options or {}:
        if name not in _OPTIONS:
            raise ArgumentError(f"unknown option {name!r}. {suggest(name, _OPTIONS)}")
    if not isinstance(freeze := (options or {}).get("freeze", False), bool):
        raise ArgumentError(f"the option 'freeze' is True or False, not {freeze!r:.60}")
    return _Compiled(module, dict(options or {}))


class _Whole(WorkloadError):
    """A reason that would hold for pieces of the code too."""


class _Compiled:
    """A piece of code that PyTorch has traced. Its arguments include the weights, and the sizes.

    The weights are inputs like the others, read where they lie, unless they are to be frozen.
    Code that we cannot take whole is split. Its pieces add their `reasons` to one list.
    """

    def __init__(
        self, module: Any, options: dict[str, Any], reasons: list[str] | None = None
    ) -> None:
        self._module, self._options = module, options
        self._is_piece, self._reasons = reasons is not None, [] if reasons is None else reasons
        self._nodes = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._examples = [node.meta.get("example_value") for node in self._nodes]
        self._floats = [n for n, node in enumerate(self._nodes) if partition.is_float(node)]
        self._weights: list[int] = []  # the frozen ones
        self._inputs: list[int] = []
        self._models: dict[tuple[Any, Any], tuple[_Weights, Any]] = {}
        self._orders: list[list[int]] = []  # of each output's dimensions in memory
        self._learned: list[int] = []  # the outputs that would have gradients
        self._instead: Any = None

    def __call__(self, *arguments: Any) -> Any:
        results = self._instead(*arguments) if self._instead else self._run(arguments)
        if self._reasons and not self._is_piece:
            listed = "".join(f"\n  {each}" for each in dict.fromkeys(self._reasons))
            self._reasons.clear()
            warnings.warn(f"a part of the model runs in PyTorch:{listed}", stacklevel=2)
        return results

    def _run(self, arguments: Sequence[Any]) -> Any:
        if not self._models:
            tensors = [n for n, each in enumerate(arguments) if isinstance(each, torch.Tensor)]
            tensors = [n for n in tensors if n not in self._floats]
            if self._options.get("freeze"):
                self._weights = [n for n in tensors if _can_freeze(self._nodes[n], arguments[n])]
            self._inputs = [n for n in tensors if n not in self._weights]
        weights = [arguments[n] for n in self._weights]
        # Each value of a float gets its own model.
        key = tuple(map(id, weights)), tuple(arguments[n].item().hex() for n in self._floats)
        if key not in self._models or self._models[key][0].have_changed():
            self._models.pop(key, None)
            try:
                if sum(known[0] == key[0] for known in self._models) >= _MOST_VALUES:
                    raise _Whole("it takes a float that keeps changing. Pass a tensor")
                model = self._compile(arguments)
            except WorkloadError as error:
                self._instead = self._without(error)
                return self._instead(*arguments)
            if len(self._models) >= _KEPT:
                del self._models[next(iter(self._models))]
            self._models[key] = _Weights(weights), model
        model = self._models[key][1]
        given = {f"inputs_{place}": arguments[n].detach() for place, n in enumerate(self._inputs)}
        try:
            arrays = model(**{each.name: given[each.name] for each in model.inputs})
        except ArgumentError:  # PyTorch knows what to do at these sizes, or has its own error
            return self._module(*arguments)
        outputs = list(map(_tensor, arrays, self._orders))
        for n in self._learned:
            outputs[n] = _NoGradient.apply([outputs[n]], torch.empty(0, requires_grad=True))
        return outputs

    def _without(self, error: WorkloadError) -> Any:
        """The code with our part of it compiled, if it has one."""
        if not self._is_piece and not isinstance(error, _Whole):
            wrap = functools.partial(_Compiled, options=self._options, reasons=self._reasons)
            with contextlib.suppress(WorkloadError):
                module, reasons = partition.split(self._module, wrap)
                self._reasons += reasons
                return module
        calls = sum(node.op.startswith("call_") for node in self._module.graph.nodes)
        self._reasons.append(f"{calls} calls in a row: {error}")
        return self._module

    def _compile(self, arguments: Sequence[Any]) -> Any:
        if any(isinstance(e, torch.Tensor) and e.device.type != "cpu" for e in arguments):
            raise _Whole("its tensors are not on the CPU")
        if any(type(e) not in _PLAIN_TENSORS for e in arguments if isinstance(e, torch.Tensor)):
            raise _Whole("it takes a subclass of Tensor")
        if self._module.state_dict() and not self._options.get("freeze"):
            raise WorkloadError("it holds tensors of its own, of which we would keep a copy")
        (results,) = next(node for node in self._module.graph.nodes if node.op == "output").args
        if not results or not all(
            isinstance(getattr(each, "meta", {}).get("example_value"), torch.Tensor)
            for each in results
        ):
            raise WorkloadError("it does not give tensors alone")
        values = [each.meta["example_value"] for each in results]
        stores = [each.untyped_storage()._cdata for each in values]
        theirs = {e.untyped_storage()._cdata for e in self._examples if torch.is_tensor(e)}
        if len(set(stores) - theirs) < len(stores):
            raise WorkloadError("a result is a view of another tensor")
        called = [getattr(node.target, "__name__", "") for node in self._module.graph.nodes]
        if "_assert_async" in called or called.count("_set_grad_enabled") % 2:
            raise WorkloadError("it asserts on its data, or switches gradients on or off")
        self._orders = [_order(each) for each in values]
        self._learned = [n for n, each in enumerate(values) if each.requires_grad]
        sizes: dict[str, tuple[int, int]] = {}
        dims: dict[str, dict[int, tuple[int, int]]] = {}
        for place, n in enumerate(self._inputs):
            for axis, size in enumerate(self._examples[n].shape):
                if not isinstance(size, int) and size.node.expr.free_symbols:
                    sizes[str(size)] = place, axis
                    most = max(1 << (arguments[n].shape[axis] - 1).bit_length(), _LEAST_TUNED)
                    dims.setdefault(f"inputs_{place}", {})[axis] = 1, most
        sources = {}
        for n, example in enumerate(self._examples):
            if n not in (*self._inputs, *self._weights, *self._floats):
                if str(example) not in sizes:
                    raise WorkloadError(f"it takes the number {self._nodes[n].name}")
                sources[n] = sizes[str(example)]
        bound = _Bound(self._module, arguments, self._weights, self._inputs, sources)
        try:  # PyTorch traces a size of 1 apart
            given = tuple(arguments[n] for n in self._inputs)
            graph = graph_of(bound, given, dims, at_size_1=False)
        except ArgumentError as error:
            raise WorkloadError(str(error)) from None
        types = [in_memory(str(each.dtype).removeprefix("torch.")) for each in values]
        if [each.dtype for each in graph.outputs] != types:
            raise _Whole("its results would have other types than PyTorch's")
        pairs = zip(self._inputs, graph._interface.inputs.values())
        graph._interface.borrowed = [
            e for n, e in pairs if _is_weight(self._nodes[n], arguments[n])
        ]
        return _tuned(graph, **self._options)


def _tuned(
    graph: Any, trials: Any = None, time_limit: Any = None, freeze: bool = False, **where: Any
) -> Any:
    """The same budget resumes the same run, so that new weights cost no new trials."""
    if trials or time_limit:
        where.setdefault("database", _scratch_database())
        tune(graph, trials, time_limit=time_limit, **where)
    with warnings.catch_warnings():
        if not trials and not time_limit and "database" not in where:
            warnings.filterwarnings("ignore", ".*run untuned")
        return compile_best(graph, **where)


@functools.cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="metaschedule-")


def _scratch_database() -> Path:
    return Path(_scratch_folder().name, "tuning.db")


def _is_weight(node: Any, tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or "_buffers_" in node.name


def _can_freeze(node: Any, tensor: Any) -> bool:
    """A tensor made in inference mode keeps no count of its changes, so it stays an input."""
    steady = not tensor.is_inference() and not node.meta.get(partition.CHANGES)
    return _is_weight(node, tensor) and steady


class _Weights:
    """Frozen weights, and PyTorch's count of their changes. Holding them keeps their ids apart."""

    def __init__(self, tensors: list[Any]) -> None:
        self._tensors = tensors
        self._first = self._state()

    def have_changed(self) -> bool:
        return self._state() != self._first

    def _state(self) -> list[Any]:
        return [(each.data_ptr(), each._version) for each in self._tensors]


def _order(example: Any) -> list[int]:
    strides = [each if isinstance(each, int) else each.node.hint for each in example.stride()]
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def _tensor(array: np.ndarray, order: list[int]) -> Any:
    """With its dimensions in this order in memory, which a later `view` may count on."""
    array = np.asarray(array.transpose(order), order="C").transpose(np.argsort(order))
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


class _Bound(torch.nn.Module):  # type: ignore[misc]
    """The traced code with its weights as its own, and its sizes taken from its inputs."""

    def __init__(
        self,
        module: Any,
        arguments: Sequence[Any],
        weights: list[int],
        inputs: list[int],
        sources: dict[int, tuple[int, int]],
    ) -> None:
        super().__init__()
        self.code, self.weights, self.inputs, self.sources = module, weights, inputs, sources
        rest = set(range(len(arguments))) - {*weights, *inputs, *sources}
        self.floats = {n: np.float64(arguments[n].item()) for n in rest}  # these have `item` too
        for n in weights:
            self.register_buffer(f"weight_{n}", arguments[n].detach())

    def forward(self, *inputs: Any) -> Any:
        given = dict(zip(self.inputs, inputs)) | {
            n: getattr(self, f"weight_{n}") for n in self.weights
        }
        given |= {n: inputs[place].shape[axis] for n, (place, axis) in self.sources.items()}
        given |= self.floats
        return self.code(*[given[n] for n in sorted(given)])


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, result: list[Any], learning: Any) -> Any:
        return result[0]  # from a list, or PyTorch would make it a view

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise ArgumentError(
            'the back end "metaschedule" is for inference, and gives no gradients. '
            "Train with the model as it was before torch.compile."
        )
