"""The samples of PyTorch's own test database, OpInfo, through `from_torch` and compiled kernels."""

import functools
import random
import re
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from torch_routes import Function, imported

import metaschedule as ms

DTYPES = ("float32", "float16", "float64", "int64")
_LEFT_OUT = {
    "linear algebra": r"linalg\..*|cholesky.*|geqrf|logdet|lu.*|matrix_exp|norm\.nuc|ormqr|pinverse"
    r"|qr|svd.*|pca_lowrank|triangular_solve",
    "Fourier transforms": r"fft\..*|i?stft",
    "special functions": r"special\..*|(di|poly|l|mvl|i)gamma.*|i0|erfinv|signal.*kaiser",
    "sparse or complex": r"sparse\..*|to_sparse|complex|polar|c(double|float|half)|view_as_complex",
    "random": r"bernoulli|cauchy|exponential|geometric|(log_)?normal.*|multinomial|rand.*|uniform"
    r"|nn\.functional\.(dropout.*|alpha_dropout|.*with_train|rrelu|fractional_max_pool.*)",
    "for a GPU only": r"jiterator.*",
}
OPERATORS = {
    op.full_name: op for op in op_db if not re.fullmatch("|".join(_LEFT_OUT.values()), op.full_name)
}
# The defaults of `torch.testing.assert_close`, as (relative, absolute).
_TOLERANCES = {
    torch.float16: (1e-3, 1e-5), torch.bfloat16: (1.6e-2, 1e-5), torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}  # fmt: skip
_UNDEFINED = re.compile(r"(new_)?empty.*")  # whose values are whatever the memory held
_ANY_OF_TIES = re.compile(r"topk|kthvalue")  # whose places among equal elements are unspecified


def samples(name, dtype, reference=False, most=None):
    """By their number. Of more than `most`, a seeded choice. The values are seeded too."""
    op, dtype = OPERATORS[name], getattr(torch, dtype)
    if dtype not in op.supported_dtypes("cpu") or (reference and not op.reference_inputs_func):
        return {}
    with warnings.catch_warnings(action="ignore"):
        found = list((op.reference_inputs if reference else op.sample_inputs)("cpu", dtype))
    numbers = range(len(found))
    if most is not None and len(found) > most:
        # Whatever holds an infinity, a NaN or a huge number comes first.
        shuffled = random.Random(name).sample(numbers, len(found))
        ranked = sorted(shuffled, key=lambda n: reference and not _is_extreme(found[n]))
        numbers = sorted(ranked[:most])
    return {number: found[number] for number in numbers}


def _is_extreme(sample):
    tensors = filter(torch.is_tensor, tree_leaves((sample.input, sample.args, sample.kwargs)))
    return any(not (each.double().abs() < 1000).all() for each in tensors if not each.is_complex())


def _module(op, sample):
    """One call. Its tensors are the module's inputs, and its other arguments are fixed."""
    leaves, spec = tree_flatten((sample.input, sample.args, sample.kwargs))
    return Function(functools.partial(_call, op, leaves, spec))


def _call(op, leaves, spec, *tensors):
    given = iter(tensors)
    first, args, kwargs = tree_unflatten(
        [next(given) if torch.is_tensor(each) else each for each in leaves], spec
    )
    return op(first, *args, **kwargs)


def _eager(module, tensors):
    results = tree_leaves(module(*[each.clone() for each in tensors]))
    wide = {float: torch.float64}
    return [torch.as_tensor(e, dtype=wide.get(type(e))) for e in results if e is not None]


def outcome(name, sample):
    """ "right", "refused", "wrong", "error" for another's exception, or "invalid" in eager too."""
    module = _module(OPERATORS[name], sample)
    tensors = list(filter(torch.is_tensor, tree_leaves((sample.input, sample.args, sample.kwargs))))
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        try:
            wanted = _eager(module, tensors)
        except Exception as error:
            return "invalid", repr(error)
        try:
            found = imported(module, tensors)(*tensors)
        except ms.MetaScheduleError as error:
            return "refused", str(error).splitlines()[-1].strip()
        except Exception as error:
            return "error", repr(error)
        return _judged(name, sample, tensors, found, wanted)


def _judged(name, sample, tensors, found, wanted):
    forms = [[(each.dtype, tuple(each.shape)) for each in side] for side in (found, wanted)]
    if forms[0] != forms[1]:
        return "wrong", "{} for {}".format(*forms)
    if _UNDEFINED.fullmatch(name):
        return "right", ""
    if _ANY_OF_TIES.fullmatch(name) and _picks_equal_elements(sample, found[1], wanted[1]):
        found, wanted = found[:1], wanted[:1]
    good = list(map(_is_close, found, wanted))
    if all(each.all() for each in good):
        return "right", ""
    elementwise = isinstance(OPERATORS[name], UnaryUfuncInfo | BinaryUfuncInfo)
    for ours, theirs, exact, close in zip(found, wanted, _in_float64(name, sample, tensors), good):
        if exact is not None and ours.is_floating_point():
            close = close | _is_as_accurate(ours, theirs, exact, elementwise)
        if not close.all():
            pairs = [each[~close][:3].tolist() for each in (ours, theirs)]
            return "wrong", "{} for {}".format(*pairs) + f" in {(~close).sum()} of {close.numel()}"
    return "right", "by float64"


def _is_close(ours, theirs):
    if not ours.is_floating_point():
        return ours == theirs
    return torch.isclose(ours.double(), theirs.double(), *_TOLERANCES[ours.dtype], equal_nan=True)


def _in_float64(name, sample, tensors):
    """Eager's results from the same numbers in float64, and then None for ever."""

    def widened(tensor):
        return tensor.double() if tensor.is_floating_point() else tensor

    def operator(*args, **kwargs):
        kind = lambda dtype: torch.float64 if dtype.is_floating_point else dtype  # noqa: E731
        args, kwargs = tree_map_only(torch.dtype, kind, (args, kwargs))
        return OPERATORS[name](*args, **kwargs)

    torch.set_default_dtype(torch.float64)
    try:
        results = _eager(_module(operator, sample), list(map(widened, tensors)))
    except Exception:
        results = []
    finally:
        torch.set_default_dtype(torch.float32)
    yield from results
    while True:
        yield None


def _is_as_accurate(ours, theirs, exact, elementwise):
    """Within the tolerance of the float64 result, plus twice the error that eager itself has.

    That is its error in the same element, or its largest unless the operator is elementwise.
    """
    relative, absolute = _TOLERANCES[ours.dtype]
    slack = (theirs.double() - exact).abs().nan_to_num(0, 0, 0)
    allowed = absolute + relative * exact.abs() + 2 * (slack if elementwise else slack.max())
    near = ((ours.double() - exact).abs() <= allowed) & exact.isfinite()
    return near | _is_close(ours, exact.to(ours.dtype))


def _picks_equal_elements(sample, ours, theirs):
    x, dim = sample.input, [*sample.args[1:], -1][0]
    if ours.ndim < x.ndim:
        ours, theirs = ours.unsqueeze(dim), theirs.unsqueeze(dim)
    distinct = not x.ndim or ours.sort(dim).values.diff(dim=dim).all()
    return bool(distinct) and torch.equal(x.gather(dim, ours), x.gather(dim, theirs))
