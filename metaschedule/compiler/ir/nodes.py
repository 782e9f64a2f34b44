"""The grammar of expressions.

    node   ::= Const(value) | Var(name) | Load(buffer, indices) | Op(name, args)
    Op     ::= add | sub | mul | div | floordiv | mod | min | max          two numbers
             | lt | le | eq | ne                                           two numbers -> bool
             | bitand | bitor | bitxor                                     two integers
             | shl | shr                           an integer, and a count of any integer type
             | and | or | not                                              bools
             | neg | abs | exp | log | sqrt | tanh | erf | sigmoid | cast  one number
             | select(condition, then, else)       reads only the branch that it takes
             | fault(code)                         ends the call with an out-of-range error

Only `select` and `cast` take a half-precision value, and it is cast only to and from float32.

Nodes are immutable and interned, so equal trees are one object, and `is` compares them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from metaschedule.compiler.ir.dtypes import DTYPES, FLOATS, HALVES, UNSIGNED, limits, numpy_type
from metaschedule.core.errors import WorkloadError

ITEM_BYTES = {name: each.nbytes for name, each in DTYPES.items()}
INDEX = "int64"
ARITHMETIC = ("add", "sub", "mul", "div", "floordiv", "mod", "min", "max")
COMPARISONS = ("lt", "le", "eq", "ne")
SHIFTS = ("shl", "shr")
BITWISE = ("bitand", "bitor", "bitxor", *SHIFTS)
ROUNDINGS = ("floor", "ceil", "round")
APPROXIMATED = ("exp", "expm1", "log", "log1p", "pow", "tanh", "erf", "sigmoid", "sin", "cos")
FUNCTIONS = ("sqrt", *ROUNDINGS, *APPROXIMATED)  # of floats; only "pow" takes two
MAX_DEPTH = 150
MAX_NODES = 20_000

_interned: WeakValueDictionary[Any, Any] = WeakValueDictionary()
_T = TypeVar("_T")


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


class Node:
    """An expression. `cache` holds analyses of it, which never go stale."""

    __slots__ = ("__weakref__", "args", "cache", "depth", "dtype", "size")

    def __init__(self, dtype: str, args: tuple[Node, ...] = ()) -> None:
        self.dtype = dtype
        self.args = args
        self.depth: int = 1 + max([arg.depth for arg in args]) if args else 1
        self.size: int = 1 + sum([arg.size for arg in args]) if args else 1
        self.cache: dict[Any, Any] = {}


class Const(Node):
    __slots__ = ("value",)

    def __init__(self, value: Any, dtype: str) -> None:
        super().__init__(dtype)
        self.value = value


class Var(Node):
    """An axis, a size, a scalar argument or a loop counter. A counter knows its `count`."""

    __slots__ = ("count", "name")

    def __init__(self, name: str, dtype: str = INDEX, count: int | None = None) -> None:
        super().__init__(dtype)
        self.name = name
        self.count = count


class Load(Node):
    """An element of a `Buffer`; of a `te.Tensor` while a program is still being written."""

    __slots__ = ("buffer",)

    def __init__(self, buffer: Any, indices: tuple[Node, ...]) -> None:
        super().__init__(buffer.dtype, indices)
        self.buffer = buffer


class Op(Node):
    __slots__ = ("name",)

    def __init__(self, name: str, args: tuple[Node, ...], dtype: str) -> None:
        super().__init__(dtype, args)
        self.name = name


def cached(analysis: Callable[[Node], _T]) -> Callable[[Node], _T]:
    """Keep the result of an analysis in the node, for as long as that exists."""
    name = analysis.__name__

    def look_up(node: Node) -> Any:
        if name not in node.cache:
            node.cache[name] = analysis(node)
        return node.cache[name]

    return functools.update_wrapper(look_up, analysis)


def fits(node: Node) -> bool:
    """The limits are on what a program says, and on inlining. Lowering may add to that."""
    return node.depth <= MAX_DEPTH and node.size <= MAX_NODES


def limited(node: Node) -> Node:
    if not fits(node):
        raise WorkloadError(
            f"an expression is deeper than {MAX_DEPTH} or has over {MAX_NODES} terms. "
            "Split it into several stages, or write it as a reduction."
        )
    return node


def const(value: Any, dtype: str = INDEX) -> Const:
    """A constant, rounded or wrapped to `dtype`."""
    if is_float(dtype):
        with np.errstate(over="ignore"):
            value = numpy_type(DTYPES[dtype].compute).type(value)
            value = float(numpy_type(dtype).type(value))
    elif dtype == "bool":
        value = bool(value)
    else:
        modulus = 1 << 8 * ITEM_BYTES[dtype]
        offset = 0 if dtype in UNSIGNED else modulus // 2
        value = (int(value) + offset) % modulus - offset
    key = (repr(value), dtype)
    return _interned.get(key) or _interned.setdefault(key, Const(value, dtype))  # type: ignore[no-any-return]


def named(name: str, dtype: str = INDEX) -> Var:
    """The one variable of this name and type."""
    key = (Var, name, dtype)
    return _interned.get(key) or _interned.setdefault(key, Var(name, dtype))  # type: ignore[no-any-return]


def load(buffer: Any, indices: tuple[Node, ...]) -> Load:
    key = (Load, buffer, indices)
    return _interned.get(key) or _interned.setdefault(key, Load(buffer, indices))  # type: ignore[no-any-return]


def op(name: str, *args: Node, dtype: str | None = None) -> Op:
    """An operation. Only `cast`, `fault` and `tuple` need to be told their type."""
    dtype = dtype or ("bool" if name in COMPARISONS else args[0 if name in SHIFTS else -1].dtype)
    key = (name, args, dtype)
    return _interned.get(key) or _interned.setdefault(key, Op(name, args, dtype))  # type: ignore[no-any-return]


def joined(name: str, operands: Iterable[Node]) -> Node:
    """One operation on many operands, from the left: `(a and b) and c`."""
    return functools.reduce(functools.partial(op, name), operands)


def or_zero(condition: Node, value: Node) -> Node:
    return op("select", condition, value, const(0, value.dtype))


def cast(node: Node, dtype: str) -> Node:
    if isinstance(node, Const) and not is_float(node.dtype) and not is_float(dtype):
        return const(node.value, dtype)
    if node.dtype == dtype:
        return node
    if HALVES.intersection((node.dtype, dtype)):
        if "float32" not in (node.dtype, dtype):
            return cast(cast(node, "float32"), dtype)
        if isinstance(node, Const):
            return const(node.value, dtype)
        if dtype in HALVES and is_op(node, "cast") and node.args[0].dtype == dtype:
            return node.args[0]
    return op("cast", node, dtype=dtype)


def is_op(node: Node, *names: str) -> bool:
    return isinstance(node, Op) and node.name in names


def walk(node: Node) -> Iterator[Node]:
    """Each distinct part of `node`, in order of first use."""
    seen, waiting = set(), [node]
    while waiting:
        if (part := waiting.pop()) not in seen:
            seen.add(part)
            yield part
            waiting += reversed(part.args)


def variables(node: Node) -> tuple[Var, ...]:
    """The variables in `node`, in order of first use."""
    if isinstance(node, Var):
        return (node,)
    if "variables" not in node.cache:
        found = dict.fromkeys(var for arg in node.args for var in variables(arg))
        node.cache["variables"] = tuple(found)
    return node.cache["variables"]  # type: ignore[no-any-return]


@cached
def loads(node: Node) -> tuple[Load, ...]:
    """The distinct loads in `node`, in order of first use."""
    found = dict.fromkeys(each for arg in node.args for each in loads(arg))
    return (node, *found) if isinstance(node, Load) else tuple(found)


@cached
def can_fail(node: Node) -> bool:
    """Whether it checks an index that comes from data."""
    return is_op(node, "fault") or any(map(can_fail, node.args))


_WORK = {
    "exp": 16, "expm1": 60, "log": 60, "log1p": 60, "pow": 140, "tanh": 32, "erf": 36,
    "sigmoid": 28, "sin": 80, "cos": 80, "sqrt": 24, "div": 16,
}  # fmt: skip


@cached
def work(node: Node) -> int:
    """Roughly how many vector instructions the arithmetic on data takes."""
    if not isinstance(node, Op) or not (is_float(node.dtype) or loads(node)):
        return 0
    return _WORK.get(node.name, 1) + sum(map(work, dict.fromkeys(node.args)))


@cached
def widest(node: Node) -> int:
    """The bytes in the widest value on the way from the loads to `node`, conditions apart."""
    operands = () if isinstance(node, Load) else node.args
    data = [a for a in operands if (a.dtype != "bool" or node.dtype == "bool") and loads(a)]
    return max([ITEM_BYTES[DTYPES[node.dtype].compute], *map(widest, data)])


def with_args(node: Node, args: tuple[Node, ...]) -> Node:
    if args == node.args:
        return node
    if isinstance(node, Load):
        return load(node.buffer, args)
    assert isinstance(node, Op)
    return op(node.name, *args, dtype=node.dtype)


def rewrite(node: Node, change: Callable[[Node], Node]) -> Node:
    """Apply `change` to every distinct node, leaves first."""
    return _rewrite(node, change, {})


def _rewrite(node: Node, change: Callable[[Node], Node], done: dict[Node, Node]) -> Node:
    if node not in done:
        done[node] = change(with_args(node, tuple([_rewrite(a, change, done) for a in node.args])))
    return done[node]


def substitute(node: Node, values: Mapping[Any, Node]) -> Node:
    """Replace whole subtrees, all at once."""
    return _rewrite(node, lambda part: part, dict(values))


Conditions = tuple[Node, ...]


def guarded_args(node: Node, path: Conditions) -> list[tuple[Node, Conditions]]:
    """Each operand, with the conditions under which it is evaluated. `path` has the node's own."""
    if not is_op(node, "select"):
        return [(arg, path) for arg in node.args]
    test, then, otherwise = node.args
    return [(test, path), (then, (*path, test)), (otherwise, (*path, op("not", test)))]


def guarded_loads(node: Node, path: Conditions = ()) -> Iterator[tuple[Load, Conditions]]:
    """Each load, with the conditions that hold whenever it is read."""
    for arg, conditions in guarded_args(node, path):
        yield from guarded_loads(arg, conditions)
    if isinstance(node, Load):
        yield node, path


def identity(reducer: str, dtype: str) -> Const:
    """What a reduction over nothing gives."""
    if reducer == "sum":
        return const(0, dtype)
    if is_float(dtype):
        return const(-np.inf if reducer == "max" else np.inf, dtype)
    return const(limits(dtype)[reducer != "max"], dtype)


_INFIX = {
    "or": ("or", 1), "and": ("and", 2),
    "lt": ("<", 3), "le": ("<=", 3), "eq": ("==", 3), "ne": ("!=", 3),
    "bitor": ("|", 4), "bitxor": ("^", 5), "bitand": ("&", 6), "shl": ("<<", 7), "shr": (">>", 7),
    "add": ("+", 8), "sub": ("-", 8),
    "mul": ("*", 9), "div": ("/", 9), "floordiv": ("//", 9), "mod": ("%", 9),
}  # fmt: skip
_TIGHTEST = 10


def show(node: Node, binding: int = 0) -> str:
    """`node` in Python's notation, for a context that binds as tightly as `binding`."""
    if isinstance(node, Const):
        return f"{node.value:.7g}" if is_float(node.dtype) else str(node.value)
    if isinstance(node, Var):
        return node.name
    if isinstance(node, Load):
        return f"{node.buffer.name}[{', '.join(map(show, node.args))}]"
    assert isinstance(node, Op)
    if node.name in _INFIX:
        sign, strength = _INFIX[node.name]
        text = f"{show(node.args[0], strength)} {sign} {show(node.args[1], strength + 1)}"
        return f"({text})" if strength < binding else text
    if node.name == "neg":
        return f"-{show(node.args[0], _TIGHTEST)}"
    name = {"cast": node.dtype, "select": "if_then_else"}.get(node.name, node.name)
    return f"{name}({', '.join(map(show, node.args))})"
