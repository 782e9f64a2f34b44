"""From ATen calls to stages. Each result must have the shape and the type that PyTorch traced."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_leaves

from metaschedule.compiler.ir.dtypes import HALVES, in_memory
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.signature import as_array
from metaschedule.core.errors import WorkloadError
from metaschedule.models.pytorch.calls import Call, decomposed, mapped, needed, tensors_in
from metaschedule.models.pytorch.operators import CONVERTERS
from metaschedule.models.pytorch.operators.context import AtenContext, dtype_name
from metaschedule.models.pytorch.sizes import SYMBOLIC, Sizes
from metaschedule.models.pytorch.tracing import Trace
from metaschedule.models.stages import network
from metaschedule.models.stages.context import Unsupported
from metaschedule.ops.stages import same, stage

# The result's fake tensor shows all that these say.
_SHOWN = "dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "output_size"
# The names that `combine_parallel` knows stages by, whichever importer has made them.
_KINDS = {
    "convolution": "conv", "linear": "matmul", "mm": "matmul", "bmm": "matmul", "addmm": "gemm",
    "layer_norm": "layernormalization", "native_layer_norm": "layernormalization",
}  # fmt: skip


def type_of(tensor: Any) -> str:
    """Of a tensor that we can hold."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.device.type != "cpu":
        raise Unsupported("a tensor that is not a dense one on the CPU")
    return dtype_name(tensor.dtype)


class Importer:
    """Imports the calls of `trace`, given our placeholder for each of its inputs."""

    def __init__(self, context: AtenContext, trace: Trace, inputs: Mapping[str, Tensor]) -> None:
        self._context, self._weights, self._fake_mode = context, trace.weights, trace.fake_mode
        self._sizes = Sizes(trace.symbols({name: each.shape for name, each in inputs.items()}))
        self._values = {id(fake): inputs[name] for name, fake in trace.inputs.items()}
        self._constants: dict[int, Tensor] = {}  # a tied weight has two fake tensors
        self._named = set(inputs.values())
        self._alive: list[Any] = []  # so that no id is used twice

    def run(self, calls: Sequence[Call], results: Sequence[Any]) -> list[Tensor]:
        """Our tensors for `results`. One error lists all that is not supported."""
        problems, lost = Counter[str](), set[int]()
        for call in needed(calls, results):
            try:
                if lost.intersection(map(id, call.inputs)):
                    lost.update(map(id, call.outputs))
                else:
                    self._import(call)
            except Unsupported as error:
                lost.update(map(id, call.outputs))
                problems[f"{_name(call)}: {error}".removesuffix(": ")] += 1
        try:
            if not problems:
                return list(map(self._output, results))
        except Unsupported as error:
            problems[f"an output: {error}"] += 1
        raise network.refusal(problems)

    def _output(self, result: Any) -> Tensor:
        if isinstance(result, torch.Tensor):
            return self._value(result)  # type: ignore[no-any-return]
        return self._context.full((), self._sizes(result), number_type(result))

    def _is_known(self, tensor: Any) -> bool:
        return id(tensor) in self._values or id(tensor) in self._weights or not is_fake(tensor)

    def _value(self, given: Any) -> Any:
        if isinstance(given, complex):
            raise Unsupported("a complex number")
        if not isinstance(given, torch.Tensor):
            return self._sizes(given)
        if not self._is_known(given):
            raise Unsupported("a result of which we compute only the others")
        if id(given) not in self._values:
            real = self._weights.get(id(given), given)
            if id(real) not in self._constants:
                type_of(real)
                copy = np.array(as_array(real.detach().resolve_neg(), "weight"), order="C")
                self._constants[id(real)] = self._context.constant(copy)
                self._named.add(self._constants[id(real)])
                self._alive.append(real)
            return self._constants[id(real)]
        return self._values[id(given)]

    def _import(self, call: Call) -> None:
        self._alive.append(call)
        try:
            results = self._converted(call)
            if results is NotImplemented:
                results = self._decomposed(call)
            pairs = [e for e in zip(call.outputs, results, strict=True) if e[1] is not None]
            self._values |= {id(fake): self._checked(ours, fake) for fake, ours in pairs}
        except Unsupported:
            raise
        except Exception as error:  # of ours or of PyTorch's, in a case that neither has foreseen
            if unknown := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
                raise Unsupported(f"the argument {unknown[1]}") from None
            own = isinstance(error, WorkloadError)
            reason = str(error).partition("\n")[0] if own else repr(error)[:200]
            raise Unsupported(f"these arguments: {reason}") from error
        kind = _name(call).lstrip("_")
        made = [self._values[id(fake)] for fake, _ in pairs]
        network.name_stages(made, f"{_KINDS.get(kind, kind)}@{call.name}", self._named)

    def _converted(self, call: Call) -> Any:
        """The results by our table. Those that depend on nothing are PyTorch's own."""
        context, outputs = self._context, call.outputs
        if not isinstance(call.op, torch._ops.OpOverload):
            raise Unsupported
        shapes = [list(map(self._sizes, each.shape)) for each in outputs]
        types = list(map(type_of, outputs))
        is_pure = not call.op._schema.is_mutable and "batch_norm" not in str(call.op)
        if is_pure and shapes and all(any(same(n, 0) for n in each) for each in shapes):
            return [context.full(shape, 0, dtype) for shape, dtype in zip(shapes, types)]
        results: Any = NotImplemented
        if converter := CONVERTERS.get(str(call.op)):
            args, options = _bound(call)
            context.op, context.operator, context.examples = call.op, _name(call), args
            if outputs:
                context.result, context.dtype, context.shape = outputs[0], types[0], shapes[0]
            results = converter(context, *mapped(args, self._value), **mapped(options, self._value))
        given = tree_leaves((call.args, call.kwargs))
        fixed = not any(isinstance(each, (torch.Tensor, *SYMBOLIC)) for each in given)
        if results is NotImplemented and fixed and outputs and _is_deterministic(call.op):
            return list(map(self._value, tensors_in(call.op(*call.args, **call.kwargs))))
        return [results] if isinstance(results, Tensor) else results

    def _decomposed(self, call: Call) -> list[Any]:
        calls, result = decomposed(call, self._fake_mode)
        for inner in needed(calls, result):
            if inner.op is call.op and len(calls) == 1:
                raise Unsupported
            try:
                self._import(inner)
            except Unsupported as error:
                raise Unsupported(f"its {_name(inner)}: {error}".removesuffix(": ")) from None
        return [self._value(e) if self._is_known(e) else None for e in result]

    def _checked(self, ours: Tensor, fake: Any) -> Tensor:
        """Sizes that cannot be seen to be equal are compared in each call."""
        dtype, shape = type_of(fake), list(map(self._sizes, fake.shape))
        if dtype in HALVES and ours.dtype == "float32":
            ours = self._context.cast(ours, dtype)
        if ours.dtype != in_memory(dtype) or ours.ndim != len(shape):
            raise Unsupported(
                f"we would give {ours.dtype} of shape {ours.shape}, and PyTorch {dtype} of {shape}"
            )
        if all(map(same, ours.shape, shape)):
            return ours
        for pair in zip(ours.shape, shape):
            self._context.equal(*pair)
        return stage(shape, ours.__getitem__, "same")


def number_type(number: Any) -> str:
    """The type of the scalar tensor that stands for a module's result which is a number."""
    if isinstance(number, bool | torch.SymBool):
        return "bool"
    if not isinstance(number, (int, float, *SYMBOLIC)):
        raise Unsupported(f"{number!r:.60}, which is neither a tensor nor a number")
    return "int64" if isinstance(number, int | torch.SymInt) else "float64"


def _name(call: Call) -> str:
    return str(getattr(call.op, "__name__", call.op)).partition(".")[0]


def _is_deterministic(op: Any) -> bool:
    return bool(op.namespace == "aten" and torch.Tag.nondeterministic_seeded not in op.tags)


def _bound(call: Call) -> tuple[list[Any], dict[str, Any]]:
    """All the positional arguments of the schema, and the keywords that were given."""
    args, options = list(call.args), dict(call.kwargs)
    for each in call.op._schema.arguments[len(args) :]:
        if not each.kwarg_only:
            args.append(options.pop(each.name, each.default_value))
    return args, {name: each for name, each in options.items() if name not in _SHOWN}
