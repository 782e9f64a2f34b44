"""The shapes of a model's inputs, with the sizes that the user gave."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.encode import unique_name
from metaschedule.compiler.ir.expr import Expr
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import INDEX
from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.models.graph.calls import PAST
from metaschedule.models.graph.tensors import Past
from metaschedule.models.stages.context import Context
from metaschedule.ops.stages import simplified


def shapes(
    context: Context, declared: Mapping[str, Sequence[int | str]], dims: Mapping[str, Any],
    caches: Mapping[str, int], past: Any,
) -> list[list[Any]]:  # fmt: skip
    """`declared` has a number or a name for each dimension of each input, and `dims` a size for
    each name. `caches` gives the axis of each input that is as long as the past.
    """
    names = list(dict.fromkeys(d for each in declared.values() for d in each if isinstance(d, str)))
    for name in dims.keys() - set(names):
        hint = suggest(name, names) if names else "All its dimensions are fixed."
        raise ArgumentError(f"the model has no symbolic dimension {name!r}. {hint}")
    sizes: dict[Any, Any] = {}
    if caches:
        sizes = dict.fromkeys(
            [declared[name][axis] for name, axis in caches.items()], past_size(past)
        )
    sums = {name: text for name, text in dims.items() if isinstance(text, str) and "+" in text}
    plain = [name for name in names if name not in sizes and name not in sums]
    if missing := [name for name in plain if name not in dims]:
        raise ArgumentError(
            f"give a size or a range to tune for to the model's dimensions {', '.join(missing)}"
        )
    words = [PAST] if caches else []
    for name in plain:
        words.append(unique_name(re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII), words))
        sizes[name] = size = symbolic_size(words[-1], dims[name])
        if isinstance(size, Expr):
            if caches and PAST in [each.name for each in linear(size._node).variables()]:
                raise ArgumentError(f"the size of {name} cannot be called {PAST!r} in a decoder")
            context.requirements[linear(size._node) - 1] = f"{name} must be at least 1"
    sizes |= {name: _sum(name, text, sizes) for name, text in sums.items()}
    return [[sizes.get(d, d) for d in shape] for shape in declared.values()]


def symbolic_size(name: str, given: Any, least: int = 1) -> Any:
    if isinstance(given, Expr):
        return given
    values = list(given) if isinstance(given, tuple | list) else [given]
    whole = all(hasattr(each, "__index__") and not isinstance(each, bool) for each in values)
    counted = len(values) == 2 if isinstance(given, tuple) else values
    if not counted or not whole or min(values) < least:
        number = "a positive whole number, " if least else ""
        raise ArgumentError(f"{name} takes {number}(low, high) or a list, not {given!r:.60}")
    if isinstance(given, tuple):
        return te.var(name, *given)
    return te.var(name, sizes=given) if isinstance(given, list) else int(given)


def past_size(given: Any) -> Expr:
    if not isinstance(given, tuple | list):
        raise ArgumentError(f"past takes (low, high) or a list, not {given!r:.60}")
    return Expr(Past(PAST, INDEX, symbolic_size(PAST, given, least=0)._node.domain))


def _sum(name: str, text: str, sizes: Mapping[str, Any]) -> Any:
    parts = [each.strip() for each in text.split("+")]
    for part in parts:
        if part not in sizes and not part.isdecimal():
            raise ArgumentError(
                f"{name} adds up {part!r:.60}, which is no other dimension. {suggest(part, sizes)}"
            )
    return simplified(sum(sizes[part] if part in sizes else int(part) for part in parts))
