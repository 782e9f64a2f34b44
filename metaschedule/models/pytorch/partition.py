"""Cut code that `torch.compile` has traced into pieces that we can take, and the rest.

The order of all work stays as it was, and so do side effects. A piece gives only tensors that own
their memory. Views and sizes cost nothing, so whoever needs one, inside a piece or not, makes it.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx

from metaschedule.core.errors import MetaScheduleError, WorkloadError
from metaschedule.models.pytorch.modules import graph_of

CHANGES = "metaschedule_changes"  # marks an input that PyTorch's part of the code may write to
# Another call without a result may change what later ones mean, as entering autocast does.
_EFFECTS = ("setitem", "_assert_async", "_assert_scalar", "_check", "_set_grad_enabled")
_RESHAPE_IN_PLACE = (
    "as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "swapaxes_", "swapdims_", "t_",
    "transpose_", "unsqueeze_",
)  # fmt: skip


class _Role(enum.Enum):
    FREE = enum.auto()  # a view, or a number
    OURS = enum.auto()
    IN_PLACE = enum.auto()  # ours, on a tensor that the same piece has made
    THEIRS = enum.auto()


def split(module: Any, wrap: Callable[[Any], Callable[..., Any]]) -> tuple[Any, list[str]]:
    """The code with a call of `wrap(piece)` for each piece, and what is left to PyTorch."""
    nodes = list(module.graph.nodes)
    for node in filter(_is_call, nodes):
        name = _name(node)
        if name in _RESHAPE_IN_PLACE or (_value(node) is None and name not in _EFFECTS):
            raise WorkloadError(f"it calls {name}")
    judge, outer = _Judge(), fx.Graph()
    runs: list[list[Any]] = [[]]
    for node in nodes:
        if judge.role(node, runs[-1]) is _Role.THEIRS:
            runs += [node], []
        else:
            runs[-1].append(node)
    copies: dict[Any, Any] = {}
    for run in runs:
        if results := _results(run, judge.roles):
            piece, inputs = _piece(module, run, results, judge)
            call = outer.call_function(_function(wrap(piece)), tuple(copies[e] for e in inputs))
            for place, node in enumerate(results):
                copies[node] = outer.call_function(operator.getitem, (call, place))
        for node in run:
            if judge.roles[node] in (_Role.FREE, _Role.THEIRS):
                if all(each in copies for each in node.all_input_nodes):
                    copies[node] = outer.node_copy(node, copies.__getitem__)
            elif judge.roles[node] is _Role.IN_PLACE and node.args[0] in copies:
                copies[node] = copies[node.args[0]]
    return fx.GraphModule(module, outer), list(judge.reasons)


class _Judge:
    """Finds what we can take by importing each distinct call on its own."""

    def __init__(self) -> None:
        self.roles: dict[Any, _Role] = {}
        self.reasons: dict[str, None] = {}
        self.written: set[int] = set()
        self._tried: dict[str, str | None] = {}

    def role(self, node: Any, run: list[Any]) -> _Role:
        """`run` has the nodes since the last that was PyTorch's."""
        self.roles[node] = self._role(node, run)
        return self.roles[node]

    def _role(self, node: Any, run: list[Any]) -> _Role:
        if not _is_call(node):
            return _Role.FREE if node.op == "get_attr" else _Role.THEIRS
        first: Any = node.args[0] if node.args else None
        if node.target is operator.getitem and isinstance(_value(first), tuple | list):
            return self.roles[first]
        own, given = _memories([node]), _memories(node.all_input_nodes)
        if _value(node) is not None and not own and not _reads_data(node):
            return _Role.FREE
        reason = self._refusal(node, copied=False) if own else "it gives no tensor"
        if reason is None and (own <= given or not own & given):
            return _Role.FREE if own <= given else _Role.OURS
        if own and own == _memories([first]) and self._refusal(node, copied=True) is None:
            if own <= _memories(each for each in run if self.roles[each] is _Role.OURS):
                return _Role.IN_PLACE
            reason = "it changes a tensor from outside"
        if not own or "changes" in str(reason):
            self.written |= given
        if _name(node) != "_set_grad_enabled":
            self.reasons[f"{_name(node)}: {reason or 'a part of its result is a view'}"] = None
        return _Role.THEIRS

    def _refusal(self, node: Any, copied: bool) -> str | None:
        """Why the call cannot be imported. With `copied`, it gets a copy of its first argument."""
        graph, examples = fx.Graph(), []

        def stand_in(value: Any) -> Any:
            if not torch.is_tensor(value):
                return getattr(getattr(value, "node", None), "hint", value)
            shape = [stand_in(each) for each in value.shape]
            examples.append(torch.empty(shape, dtype=value.dtype))
            given = graph.placeholder(f"x{len(examples)}")
            return graph.call_method("clone", (given,)) if copied and len(examples) == 1 else given

        def outline(value: Any) -> Any:
            return (value.dtype, value.ndim) if torch.is_tensor(value) else type(value)

        def each_value(change: Callable[[Any], Any]) -> Any:
            mapped = fx.node.map_aggregate
            return fx.map_arg((node.args, node.kwargs), lambda e: mapped(_value(e), change))

        key = repr((node.target, copied, each_value(outline)))
        if key not in self._tried:
            self._tried[key] = None
            try:
                if (
                    any(each.op == "get_attr" for each in node.all_input_nodes)
                    or node.op == "call_module"
                ):
                    raise WorkloadError("it runs other code")
                graph.output(graph.create_node(node.op, node.target, *each_value(stand_in)))
                graph_of(fx.GraphModule(torch.nn.Module(), graph), tuple(examples))
            except MetaScheduleError as error:
                self._tried[key] = " ".join(str(error).split()).replace("the model uses", "it uses")
        return self._tried[key]


def _results(run: list[Any], roles: dict[Any, _Role]) -> list[Any]:
    """The tensors that a run computes, and that are needed after it, if only through a view."""
    members, needed = set(run), set()
    for node in reversed(run):
        if any(
            user not in members
            or (user in needed and roles[user] is _Role.FREE)
            or (user in needed and roles[user] is _Role.IN_PLACE and user.args[0] is node)
            for user in node.users
        ):
            needed.add(node)
    return [node for node in run if node in needed and roles[node] is _Role.OURS]


def _piece(module: Any, run: list[Any], results: list[Any], judge: _Judge) -> tuple[Any, list[Any]]:
    """The run as a module, and the nodes whose values it takes."""
    inside = [node for node in run if judge.roles[node] is not _Role.FREE]
    inputs: dict[Any, None] = {}
    for node in inside:  # which grows
        for each in node.all_input_nodes:
            if each not in run and judge.roles[each] is not _Role.FREE:
                inputs[each] = None
            elif each not in inside:
                inside.append(each)
    graph, copies = fx.Graph(), {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = node.meta | {CHANGES: bool(_memories([node]) & judge.written)}
    for node in sorted(inside):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[each] for each in results))
    return fx.GraphModule(module, graph), list(inputs)


def _function(run: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch writes code that calls a function by its name."""

    def piece(*arguments: Any) -> Any:
        return run(*arguments)

    return piece


def is_float(node: Any) -> bool:
    """A Python float that PyTorch has seen change comes as a tensor."""
    example = _value(node)
    wide = str(getattr(example, "dtype", "")) == "torch.float64" and not example.ndim
    return node.op == "placeholder" and wide and all(user.target == "item" for user in node.users)


def _reads_data(node: Any) -> bool:
    return _name(node) in ("item", "tolist") and not is_float(node.args[0])


def _is_call(node: Any) -> bool:
    return bool(node.op.startswith("call_"))


def _name(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _value(node: Any) -> Any:
    return getattr(node, "meta", {}).get("example_value")


def _memories(nodes: Iterable[Any]) -> set[int]:
    leaves = torch.utils._pytree.tree_leaves([_value(each) for each in nodes])
    return {each.untyped_storage()._cdata for each in leaves if torch.is_tensor(each)}
