"""Keep out of the PTX what NVIDIA's assembler gets wrong. That of CUDA 13.0 has three such faults.

- For sm_90 and sm_100, it joins two `min` or `max` of integers into one `VIMNMX3`, and drops a
  negation on the way: `max(-a, -b, -c)` gives `max(a, -b, -c)`.
- It negates 16 bits in 32 and does not cut the result, so -(-32768) is positive.
- It joins tests of single bits of a register into one `R2P`, and may lose one of them.

LLVM makes these instructions out of others too, so they can only be avoided in its output.
"""

from __future__ import annotations

import re

_ONE, _TWO = r"\s+(\S+), (\S+);", r"\s+(\S+), (\S+), (\S+);"  # the result, and the operands
# In this order. With a `selp` of the comparison's own type, the assembler would see the extreme.
_SPELLINGS = {
    rf"\b(min|max)\.relu\.s32{_TWO}": r"\1.s32 \2, \3, \4; max.s32 \2, \2, 0;",
    rf"\babs\.s16{_ONE}": r"{ .reg .b16 minus; neg.s16 minus, \2; max.s16 \1, \2, minus; }",
    rf"\bneg\.s16{_ONE}": r"mul.lo.s16 \1, \2, -1;",
    rf"\bsub\.s16{_TWO}": r"mad.lo.s16 \1, \3, -1, \2;",  # it may find that it subtracts from 0
    **{
        rf"\b{name}\.([su])(16|32){_TWO}": (
            rf"{{ .reg .pred first; setp.{test}.\1\2 first, \4, \5; selp.b\2 \3, \4, \5, first; }}"
        )
        for name, test in (("min", "lt"), ("max", "gt"))
    },
}


def without_known_faults(ptx: str) -> str:
    for pattern, replacement in _SPELLINGS.items():
        ptx = re.sub(pattern, replacement, ptx)
    masked = re.findall(r"\band\.b\d+\s+(\S+), \S+, (\d+);", ptx)
    bits = {result for result, mask in masked if int(mask).bit_count() == 1}

    def ordered(found: re.Match[str]) -> str:
        test, width, result, tested = found.groups()
        own = f"setp.{'le' if test == 'eq' else 'gt'}.u{width} {result}, {tested}, 0;"
        return own if tested in bits else found[0]

    return re.sub(r"\bsetp\.(eq|ne)\.[bsu](\d+)\s+(\S+), (\S+), 0;", ordered, ptx)
