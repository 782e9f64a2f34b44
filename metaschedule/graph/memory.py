"""Place a model's tensors in one block of memory, reusing that of the dead."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping

from metaschedule.graph import tensors
from metaschedule.graph.steps import Network
from metaschedule.ir.expr import Tensor

_ALIGNMENT = 64


def lifetimes(network: Network) -> dict[Tensor, range]:
    """The steps during which each result must be kept."""
    last = {tensors.storage(each): at for at, s in enumerate(network.steps) for each in s.inputs}
    last |= {tensors.storage(each): len(network.steps) for each in network.outputs}
    return {step.output: range(at, last[step.output] + 1) for at, step in enumerate(network.steps)}


def place(
    lives: Mapping[Tensor, range], nbytes: Mapping[Tensor, int]
) -> tuple[dict[Tensor, int], int]:
    """Each tensor's offset, and the total. The largest choose first, and take the lowest gap."""
    spans: dict[Tensor, range] = {}
    for tensor in sorted(lives, key=lambda each: -nbytes[each]):
        life, size = lives[tensor], -(-nbytes[tensor] // _ALIGNMENT) * _ALIGNMENT
        taken = [
            span
            for other, span in spans.items()
            if lives[other].start < life.stop and life.start < lives[other].stop
        ]
        start = 0
        for span in sorted(taken, key=lambda each: each.start):
            if start + size <= span.start:
                break
            start = max(start, span.stop)
        spans[tensor] = range(start, start + size)
    total = max((span.stop for span in spans.values()), default=0)
    return {tensor: span.start for tensor, span in spans.items()}, total


def return_freed_pages() -> None:
    """glibc keeps the pages of dropped weights, as the packed ones lie above them in its heap."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
