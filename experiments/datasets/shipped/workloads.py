"""The workloads of the data set `cpu`, and the fixed split of each."""

import itertools
import random
from typing import NamedTuple

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.ops import pipelines

# The programs from each space.
MANY, FEW, DEFAULT = {"wide": 240, "default": 60}, {"wide": 160, "default": 40}, {"default": 64}
OTHER_TARGET = {"mcpu": "haswell"}
# Most wide samples are 50 times as slow as the best, so their workloads must be small.
ARITHMETIC, STREAMING, LARGEST = (0.6e6, 6e6), (0.1e6, 1.2e6), 110e6
ROUNDS, HELD_ROUND = 14, 1  # each round has one workload of each kind
SIZES = 3, 5, 7, 8, 12, 16, 20, 24, 32, 37, 48, 64, 72, 96, 100, 128, 160, 192, 256, 384, 509, 768
CHANNELS, SIDES = (3, 8, 16, 24, 32, 40, 48, 64, 96, 128), (7, 8, 10, 14, 17, 20, 28, 32, 56)


class Entry(NamedTuple):
    workload: ms.Workload
    split: str
    programs: dict
    target: ms.Target


def kinds(rng):
    """For each kind of workload: a function that draws one, and the range of its operations."""

    def of(*options):
        return rng.choice(options)

    def sizes(count):
        return rng.choices(SIZES, k=count)

    def window():
        kernel = of(1, 3, 3, 5)
        return {"kernel": kernel, "stride": of(1, 1, 2), "padding": of(0, kernel // 2, kernel // 2)}

    def image(channels=2):
        return 1, *[of(*SIDES)] * 2, *rng.choices(CHANNELS, k=channels)

    def layout():
        return {"a_t": of(False, False, True), "b_t": of(False, True)}

    def rows():
        return te.var("m", sizes=sorted(rng.sample(SIZES[:14], 3)))

    def groups():
        count, (_, h, w) = of(2, 4, 8), image(0)
        return ops.conv2d(1, h, w, count * of(4, 8), count * of(4, 8, 16), groups=count, **window())

    narrow, activations = ("int8", "bfloat16", "float16"), ("relu", "gelu", "silu")
    computing = [
        lambda: ops.matmul(*sizes(3), **layout()),
        lambda: ops.matmul(*sizes(3), dtype=of(*narrow), constant=of(False, True)),
        lambda: ops.dense(*sizes(3), activation=of(*activations)),
        lambda: ops.matmul(rows(), *sizes(2), b_t=of(False, True), constant=of(False, True)),
        lambda: ops.batch_matmul(of(2, 4, 12), *sizes(3), **layout()),
        lambda: ops.conv1d(1, of(*SIZES), *rng.choices(CHANNELS, k=2), **window()),
        lambda: ops.conv2d(*image(), **window(), constant=of(False, True)),
        lambda: of(groups, lambda: ops.conv2d(*image(), **window(), dtype="int8"))(),
        lambda: ops.conv2d_bn_relu(*image(), **window()),
        lambda: of(
            lambda: ops.transpose_batch_matmul(1, of(*SIZES), of(2, 6, 12), of(16, 32, 64)),
            lambda: ops.quantized_dense(of(1, 4), of(*SIZES), of(128, 512), of(4, 8)),
        )(),
        lambda: of(pipelines.low_rank, pipelines.feed_forward)(*sizes(3)),
        lambda: ops.attention(of(1, 2, 4), of(*SIZES), of(16, 32, 64), causal=of(False, True)),
    ]
    streaming = [
        lambda: ops.depthwise_conv2d(*image(1), **window() | {"kernel": of(3, 5)}),
        lambda: ops.softmax(of(rows(), *sizes(2)), of(*SIZES)),
        lambda: of(ops.layer_norm, ops.rms_norm)(*sizes(2)),
        lambda: of(
            lambda: ops.max_pool2d(*image(1), kernel=3, stride=of(1, 2), padding=1),
            lambda: pipelines.edge_energy(*sizes(2)),
        )(),
    ]
    unseen = [
        lambda: ops.conv3d(1, of(5, 6, 8), *image()[1:], **window()),
        lambda: ops.conv2d_transpose(*image(), kernel=of(2, 4), stride=2, padding=of(0, 1)),
    ]
    seen = [(each, ARITHMETIC) for each in computing] + [(each, STREAMING) for each in streaming]
    return seen, [
        *[(each, ARITHMETIC) for each in unseen],
        (lambda: ops.norm(*sizes(2), batch=of(1, 4, 32)), STREAMING),
    ]


def operations(workload):
    return workload.flops(**dict(zip(workload.size_names, max(workload.tuning_sizes))))


def drawn(make, limits):
    while not limits[0] <= operations(workload := make()) <= limits[1]:
        pass
    return workload


def entries():
    """In the order of measuring. The suites `hard` and `twelve` are never trained on."""
    here, (seen, unseen) = ms.Target(), kinds(random.Random(0))
    strangers = [drawn(*kind) for _ in range(2) for kind in unseen]
    rounds = [[drawn(*kind) for kind in seen] for _ in range(ROUNDS)]
    held, hard = rounds.pop(HELD_ROUND), ms.suite("hard")
    twelve = [each for each in ms.suite("twelve") if operations(each) <= LARGEST]
    real = [e for e in ms.suite("models") + ms.suite("llm") if 1e6 <= operations(e) <= LARGEST]
    found = {}
    for split, programs, target, workloads in [
        ("workloads", MANY, here, hard),
        ("train", FEW, here, itertools.chain(*rounds[:2])),
        ("families", FEW, here, strangers),
        ("targets", FEW, ms.Target(OTHER_TARGET), hard[1::2]),
        ("train", DEFAULT, here, real[::8]),
        ("train", FEW, here, itertools.chain(*rounds[2:5])),
        ("families", DEFAULT, here, [e for e in twelve if e.name in ("T2D", "NRM")]),
        ("workloads", DEFAULT, here, twelve),
        ("workloads", FEW, here, held),
        ("train", DEFAULT, here, real),
        ("train", FEW, here, itertools.chain(*rounds[5:])),
    ]:
        for each in workloads:
            found.setdefault((each, target), Entry(each, split, programs, target))
    # Any further CPU tests transfer, with the other half of `hard`.
    return [*found.values(), *(Entry(each, "targets", FEW, here) for each in hard[::2])]
