"""ATen's products, softmax, normalisations and attention. Halves are rounded once, at the end."""

from __future__ import annotations

from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.pytorch.operators.context import AtenContext, compute_type, converts
from metaschedule.models.stages import attention, movement, normalizations, products, reductions
from metaschedule.models.stages.context import Unsupported
from metaschedule.ops.stages import same


def _scaled(context: AtenContext, x: Tensor, factor: Any) -> Tensor:
    if not isinstance(factor, Expr) and factor == 1:
        return x
    return context.map(Expr.__mul__, x, context.full((), factor, x.dtype))


@converts("matmul mm bmm mv dot")
def matmul(context: AtenContext, a: Tensor, b: Tensor) -> Tensor:
    y = products.matmul(context, a, b, wide=True)
    return y if is_float(y.dtype) else context.to(y, context.dtype)


@converts("linear")
def linear(context: AtenContext, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    weight = movement.transposed(weight, range(weight.ndim)[::-1])
    return matmul(context, x, weight) if bias is None else add_product(context, bias, x, weight)


@converts("bilinear")
def bilinear(context: AtenContext, a: Tensor, b: Tensor, weight: Tensor, bias: Any) -> Tensor:
    y = te.einsum("...i,oij,...j->...o", *map(context.wide, (a, weight, b)))
    return context.to(normalizations.affine(context, y, None, context.wide(bias)), context.dtype)


@converts("addmm addmv baddbmm addbmm")
def add_product(
    context: AtenContext, c: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """A term whose factor is 0 is not read, so its NaN does not show."""
    y = matmul(context, a, b)
    y = reductions.total(y, [0]) if context.operator == "addbmm" else y
    if not isinstance(alpha, Expr) and alpha == 0:
        y = context.full(y.shape, 0, y.dtype)
    y = _scaled(context, y, alpha)
    if not isinstance(beta, Expr) and beta == 0:
        return y
    return context.map(Expr.__add__, y, _scaled(context, context.wide(c), beta))


@converts("softmax.int _softmax log_softmax.int _log_softmax")
def softmax(context: AtenContext, x: Tensor, dim: int, result_type: Any) -> Tensor:
    axis, x = context.along(dim, context.wide(x))
    function = normalizations.log_softmax if "log" in context.operator else normalizations.softmax
    return context.fitted(function(context, x, [axis]))


def _wide(context: AtenContext, *given: Tensor | None) -> list[Any]:
    """The weights of a norm may have more precision than its input."""
    return [context.wide(each, compute_type(context.dtype)) for each in given]


@converts("layer_norm native_layer_norm")
def layer_norm(
    context: AtenContext, x: Tensor, shape: Any, weight: Any, bias: Any, eps: float,
    cudnn: bool = False,
) -> list[Tensor]:  # fmt: skip
    x, weight, bias = _wide(context, x, weight, bias)
    found = normalizations.layer_norm(context, x, weight, bias, range(x.ndim)[-len(shape) :], eps)
    return found[:1] if context.operator == "layer_norm" else found


@converts("group_norm")
def group_norm(
    context: AtenContext, x: Tensor, groups: int, weight: Any, bias: Any, eps: float, cudnn: bool
) -> Tensor:
    x, weight, bias = _wide(context, x, weight, bias)
    return normalizations.group_norm(context, x, weight, bias, groups, eps)


@converts("_native_batch_norm_legit_no_training")
def batch_norm(
    context: AtenContext, x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor,
    momentum: float, eps: float,
) -> list[Any]:  # fmt: skip
    weight = context.full(mean.shape, 1) if weight is None else weight
    bias = context.full(mean.shape, 0) if bias is None else bias
    x, weight, bias, mean, variance = _wide(context, x, weight, bias, mean, variance)
    return [normalizations.batch_norm(context, x, weight, bias, mean, variance, eps), None, None]


@converts("native_batch_norm _native_batch_norm_legit")
def any_batch_norm(
    context: AtenContext, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any,
    training: bool, momentum: float, eps: float,
) -> Any:  # fmt: skip
    if not training:
        return batch_norm(context, x, weight, bias, mean, variance, momentum, eps)
    if mean is not None or variance is not None:
        raise Unsupported("training mode, which changes the statistics. Call .eval() first")
    return NotImplemented


@converts("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(context: AtenContext, x: Tensor, share: float, training: bool) -> Tensor:
    if training and share:
        raise Unsupported("training mode, which is random. Call .eval() first")
    return x


@converts("scaled_dot_product_attention")
def attend(
    context: AtenContext, q: Tensor, k: Tensor, v: Tensor, mask: Any, dropout_p: float,
    causal: bool, *, scale: float | None = None, enable_gqa: bool = False,
) -> Any:  # fmt: skip
    if dropout_p:
        raise Unsupported("dropout, which is random")
    q, k, v = (movement.unsqueeze(x, range(4 - x.ndim)) if x.ndim < 4 else x for x in (q, k, v))
    if max(q.ndim, k.ndim, v.ndim) > 4 or (same(q.shape[1], 1) and not same(k.shape[1], 1)):
        return NotImplemented
    return context.fitted(attention.attention(context, q, k, v, mask, causal, scale))
