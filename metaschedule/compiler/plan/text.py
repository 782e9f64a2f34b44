"""A plan as a loop nest for people to read."""

from __future__ import annotations

from collections.abc import Iterator

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.encode import unique_name
from metaschedule.compiler.ir.linear import Linear, atom, linear
from metaschedule.compiler.ir.nodes import Load, Node, Var
from metaschedule.compiler.ir.reducers import SUM
from metaschedule.compiler.plan.kinds import ARGUMENT, PRINTED
from metaschedule.compiler.plan.nest import Nest, Storage
from metaschedule.compiler.plan.state import total

_Around = dict[Var, Var]  # the counters of the loops around a line, and what each is shown as


def show(roots: list[Nest], storages: dict[str, Storage]) -> str:
    return "\n".join(line for root in roots for line in _nest(root, storages, {}))


def resolve(node: Node, nest: Nest, storages: dict[str, Storage]) -> Node:
    """An expression of a block in terms of counters, whose loads index their storage."""
    return _resolve(node, nest, storages, {})


def _resolve(node: Node, nest: Nest, storages: dict[str, Storage], done: dict[Node, Node]) -> Node:
    if isinstance(node, Var):
        return nest.values[node].node() if node in nest.values else node
    storage = storages[node.buffer.name] if isinstance(node, Load) else None
    if storage and storage.counters is not None:
        return nodes.load(storage, tuple([each.node() for each in nest.index((), storage)]))
    for arg in node.args:
        if arg not in done:
            done[arg] = _resolve(arg, nest, storages, done)
    args = tuple([done[arg] for arg in node.args])
    if storage and storage.origin:
        args = tuple([nodes.op("sub", a, origin.node()) for a, origin in zip(args, storage.origin)])
    return nodes.load(storage, args) if storage else nodes.with_args(node, args)


def _nest(nest: Nest, storages: dict[str, Storage], around: _Around) -> Iterator[str]:
    storage = storages[nest.block.buffer.name]
    if storage.scope is not ARGUMENT:
        shape = ", ".join(map(str, storage.shape))
        yield f"# {storage.name}: {storage.dtype}[{shape}], {storage.scope.label}"
    yield from _inside(nest, 0, storages, around)


def _inside(nest: Nest, depth: int, storages: dict[str, Storage], around: _Around) -> Iterator[str]:
    for child in nest.before.get(depth, ()):
        yield from _nest(child, storages, around)
    if depth < len(nest.levels):
        level = nest.levels[depth]
        var = level.var
        name = unique_name(var.name, [each.name for each in around.values()])
        inner = around | {var: var if name == var.name else Var(name, count=var.count)}
        yield f"for {name} in {PRINTED.get(level.kind, level.kind)}({level.extent}):"
        yield from (f"    {line}" for line in _inside(nest, depth + 1, storages, inner))
    else:
        yield from _statement(nest, storages, around)
    for child in nest.after.get(depth, ()):
        yield from _nest(child, storages, around)


def _statement(nest: Nest, storages: dict[str, Storage], around: _Around) -> Iterator[str]:
    def tidy(node: Node) -> Node:
        return linear(node).node() if node.dtype == nodes.INDEX and not nodes.loads(node) else node

    def written(node: Node) -> str:
        shown = nodes.substitute(resolve(node, nest, storages), around)
        return nodes.show(nodes.rewrite(shown, tidy))

    block = nest.block
    guards = [each for group in nest.split_guards() for each in group if each.interval()[0] < 0]
    conditions, renamed = [], {var: atom(new) for var, new in around.items() if new is not var}
    for guard in [each.substitute(renamed) for each in guards]:
        left = Linear(0, {term: -scale for term, scale in guard.terms.items() if scale < 0})
        conditions.append(f"{left} < {guard + left + 1}")
    result = written(nodes.load(block.buffer, block.axes))
    sign = {None: "=", SUM: "+="}.get(block.reducer, f"{block.reducer}=")
    where = f"if {' and '.join(conditions)}: " if conditions else ""
    yield f"{where}{result} {sign} {written(block.body)}"
    if block.finish is not None:
        value = written(block.finish).replace(total(block.body.dtype).name, result)
        yield f"at the end: {result} = {value}"
