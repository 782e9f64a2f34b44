"""The workloads of the data set `cpu-search`: layers of well-known networks, at their own sizes."""

from metaschedule import ops
from metaschedule.ops import pipelines

HELD_OUT = 4  # one workload in so many, in the order below


def _conv(side, ci, co, kernel, stride=1, **options):
    return ops.conv2d(1, side, side, ci, co, kernel, stride, kernel // 2, constant=True, **options)


def _conv_relu(side, ci, co, kernel, stride=1):
    return ops.conv2d_bn_relu(1, side, side, ci, co, kernel, stride, kernel // 2, constant=True)


def _depthwise(side, channels, kernel, stride=1):
    return ops.depthwise_conv2d(1, side, side, channels, kernel, stride, kernel // 2, constant=True)


def _seen_families():
    return {
        "minilm.projection": ops.dense(32, 384, 384),
        "minilm.up": ops.dense(32, 1536, 384, activation="gelu"),
        "minilm.down": ops.dense(32, 384, 1536),
        "minilm.qkv": ops.dense(64, 1152, 384),
        "bert.projection": ops.dense(16, 768, 768),
        "bert.up": ops.dense(16, 3072, 768, activation="gelu"),
        "vit-b32.projection": ops.dense(50, 768, 768),
        "deit-tiny.up": ops.dense(197, 768, 192, activation="gelu"),
        "deit-tiny.down": ops.dense(197, 192, 768),
        "clip.projection": ops.dense(77, 512, 512),
        "smollm2.gate": ops.dense(1, 1536, 576, bias=False, activation="silu"),
        "smollm2.down": ops.dense(8, 576, 1536, bias=False),
        "gpt2.qkv": ops.dense(1, 2304, 768),
        "dlrm.top": ops.dense(128, 256, 512, activation="relu"),
        "minilm.weight-gradient": ops.matmul(384, 384, 128, a_t=True),
        "deit-tiny.weight-gradient": ops.matmul(192, 192, 197, a_t=True),
        "clip.similarities": ops.matmul(128, 128, 512, b_t=True),
        "minilm.input-gradient": ops.matmul(128, 384, 384),
        "bert.context": ops.batch_matmul(12, 128, 64, 128),
        "deit-tiny.scores": ops.batch_matmul(3, 197, 197, 64, b_t=True),
        "deit-tiny.context": ops.batch_matmul(3, 197, 64, 197),
        "swin.scores": ops.batch_matmul(48, 49, 49, 32, b_t=True),
        "minilm.scores": ops.transpose_batch_matmul(1, 64, 12, 32),
        "clip.scores": ops.transpose_batch_matmul(1, 77, 8, 64),
        "minilm.attention": ops.attention(12, 64, 32),
        "smollm2.token-attention": ops.attention(9, 512, 64, kv_heads=3, queries=1),
        "bert.attention": ops.attention(12, 64, 64),
        "gpt2.attention": ops.attention(12, 32, 64, causal=True),
        "bert.int8": ops.matmul(32, 768, 768, dtype="int8", constant=True),
        "smollm2.4-bit": ops.quantized_dense(1, 1536, 576),
        "bert.float16": ops.matmul(16, 768, 768, dtype="float16", constant=True),
        "minilm.int8": ops.matmul(128, 384, 384, dtype="int8", constant=True),
        "resnet-50.reduce-56": _conv_relu(56, 64, 64, 1),
        "resnet-50.reduce-14": _conv_relu(14, 1024, 256, 1),
        "resnet-18.shortcut": _conv(28, 128, 256, 1, 2),
        "resnet-50.expand-28": _conv_relu(28, 128, 512, 1),
        "resnet-20.32": _conv_relu(32, 16, 16, 3),
        "resnet-20.16": _conv_relu(16, 32, 32, 3),
        "wide-resnet.8": _conv_relu(8, 128, 128, 3),
        "densenet.14": _conv(14, 128, 32, 3),
        "mobilenet.stem": _conv_relu(224, 3, 32, 3, 2),
        "mobilenet.expand-56": _conv_relu(56, 24, 144, 1),
        "mobilenet.project-28": _conv(28, 192, 32, 1),
        "mobilenet.project-7": _conv(7, 960, 320, 1),
        "squeezenet.fire": _conv(55, 16, 64, 3),
        "resnext.28": _conv(28, 256, 256, 3, groups=32),
        "regnet.14": _conv(14, 208, 208, 3, groups=26),
        "googlenet.5x5": _conv(28, 16, 32, 5),
        "mobilenet.depthwise-56": _depthwise(56, 144, 3, 2),
        "mobilenet.depthwise-14": _depthwise(14, 576, 3),
        "convnext.depthwise": _depthwise(14, 384, 7),
        "efficientnet.depthwise": _depthwise(28, 240, 5),
        "mobilenet.depthwise-7": _depthwise(7, 960, 3),
        "mobilenet.depthwise-28": _depthwise(28, 192, 3),
        "bert.softmax": ops.softmax(1536, 128),
        "deit-tiny.softmax": ops.softmax(591, 197),
        "bert.layer-norm": ops.layer_norm(128, 768),
        "smollm2.rms-norm": ops.rms_norm(128, 576),
        "googlenet.max-pool": ops.max_pool2d(1, 28, 28, 192, 3, 1, 1),
        "swin.layer-norm": ops.layer_norm(3136, 96),
        "resnet.max-pool": ops.max_pool2d(1, 112, 112, 64, 3, 2, 1),
        "vga.edges": pipelines.edge_energy(480, 640),
        "deit-tiny.feed-forward": pipelines.feed_forward(50, 192, 768),
        "bert.adapter": pipelines.low_rank(128, 768, 16),
    }


def _unseen_families():
    return {
        "whisper.stem": ops.conv1d(1, 200, 80, 384, 3, 1, 1, constant=True),
        "wavenet.dilated": ops.conv1d(1, 1024, 64, 64, 2, dilation=8, constant=True),
        "dcgan.up": ops.conv2d_transpose(1, 8, 8, 128, 64, 4, 2, 1, constant=True),
        "unet.up": ops.conv2d_transpose(1, 28, 28, 128, 64, 2, 2, constant=True),
    }


def workloads():
    """Each workload, with its split."""
    seen, unseen = _seen_families(), _unseen_families()
    for name, workload in (seen | unseen).items():
        workload.name = name
    splits = {
        workload: "train" if place % HELD_OUT else "workloads"
        for place, workload in enumerate(seen.values(), 1)
    }
    return splits | dict.fromkeys(unseen.values(), "families")
