"""NVIDIA's architectures: their limits, and the figures of a typical GPU of each."""

from __future__ import annotations

from typing import NamedTuple

# The same in every architecture of the table.
WARP_SIZE = 32
MAX_THREADS_PER_BLOCK = 1024
MAX_GRID = 2**31 - 1
REGISTERS_PER_SM = 65536
REGISTERS_PER_THREAD = 255
BANKS, BANK_BYTES, SECTOR_BYTES = 32, 4, 32
VECTOR_BYTES = 16

# The hardware allows 512 KiB, but the driver reserves a thread's local memory for every thread
# that the GPU can hold. Even this much takes 4.1 GiB of an H100.
LOCAL_BYTES_PER_THREAD = 16 << 10


class Model(NamedTuple):
    """A GPU, as far as the cost model is concerned. The bandwidth is its memory's, in GB/s."""

    sms: int
    l2_kib: int
    bandwidth_gbs: int
    clock_mhz: int


class Architecture(NamedTuple):
    """`ptx` is the oldest version of PTX with all that we write for it: 78 stands for 7.8.

    `lanes` counts an SM's float32 multiply-adds in a cycle. `l1_kib` includes its shared memory.
    Its tensor cores finish an `mma.sync` every `mma_cycles`, if they have the feature "mma".
    """

    ptx: int
    threads_per_sm: int
    blocks_per_sm: int
    shared_kib_per_sm: int
    shared_kib_per_block: int
    l1_kib: int
    lanes: int
    typical: Model
    mma_cycles: float = 4


# `TAGS` names most of the typical GPUs.
ARCHITECTURES = {
    "sm_70": Architecture(63, 2048, 32, 96, 96, 128, 64, Model(80, 6144, 900, 1530)),
    "sm_75": Architecture(65, 1024, 16, 64, 64, 96, 64, Model(40, 4096, 320, 1590)),
    "sm_80": Architecture(70, 2048, 32, 164, 163, 192, 64, Model(108, 40960, 1555, 1410), 2),
    "sm_86": Architecture(71, 1536, 16, 100, 99, 128, 128, Model(82, 6144, 936, 1695)),
    "sm_87": Architecture(74, 1536, 16, 164, 163, 192, 128, Model(16, 4096, 204, 1300)),  # Orin
    "sm_89": Architecture(78, 1536, 24, 100, 99, 128, 128, Model(128, 73728, 1008, 2520)),
    "sm_90": Architecture(78, 2048, 32, 228, 227, 256, 128, Model(132, 51200, 3352, 1980), 1.6),
    "sm_100": Architecture(86, 2048, 32, 228, 227, 256, 128, Model(148, 129024, 7700, 1965), 1.6),
    "sm_120": Architecture(87, 1536, 24, 100, 99, 128, 128, Model(170, 98304, 1792, 2407)),
}

# The compute capability that brought each instruction. "mma" stands for m16n8k16 in float16 and
# bfloat16, and m16n8k32 in int8.
FEATURES = {"dp4a": 61, "ldmatrix": 75, "mma": 80, "cp.async": 80, "bf16": 80}

# TVM's tags for the typical GPUs above.
TAGS = {
    "nvidia/nvidia-v100": "sm_70",
    "nvidia/nvidia-t4": "sm_75",
    "nvidia/nvidia-a100": "sm_80",
    "nvidia/geforce-rtx-3090": "sm_86",
    "nvidia/geforce-rtx-4090": "sm_89",
    "nvidia/nvidia-h100": "sm_90",
}


def capability(arch: str) -> int:
    """90 for "sm_90"."""
    return int(arch.removeprefix("sm_"))


def newest_for(number: int) -> str | None:
    """The newest architecture whose PTX runs on a GPU of this compute capability."""
    return max((a for a in ARCHITECTURES if capability(a) <= number), key=capability, default=None)
