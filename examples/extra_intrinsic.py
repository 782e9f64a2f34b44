"""An instruction from outside the package: VNNI's dot product of 16-bit integers."""

import metaschedule as ms
from metaschedule import te

a, b = te.placeholder((16, 2), "int16"), te.placeholder((16, 2), "int16")
k = te.reduce_axis(2)
c = te.compute((16,), lambda i: te.sum(a[i, k].astype("int32") * b[i, k].astype("int32"), k))

ms.Intrinsic(
    "vpdpwssd",
    ms.Workload([a, b], [c]),
    "%new = call <16 x i32> @llvm.x86.avx512.vpdpwssd.512"
    "(<16 x i32> %total, <16 x i32> %a, <16 x i32> %b)",
    features=["avx512vnni"],
)
