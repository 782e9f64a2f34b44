"""Seven public pretrained models, and their exports. Only loading a module imports PyTorch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

EXPORTS = Path.home() / ".cache" / "metaschedule" / "onnx"
LENGTHS, NEW, PAST = (1, 128), [1, 16, 128], (0, 512)  # what is tuned for


class Model(NamedTuple):
    title: str
    source: str
    kind: str  # its class in transformers
    input: str = "input_ids"
    shape: tuple = ()  # of an input that is no text

    @property
    def is_decoder(self):
        return self.kind == "AutoModelForCausalLM"


_IMAGE = "AutoModelForImageClassification", "pixel_values", (1, 3, 224, 224)
MODELS = {
    "minilm": Model("MiniLM", "sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "bert-base": Model("BERT-base", "google-bert/bert-base-uncased", "AutoModel"),
    "distilgpt2": Model("distilgpt2", "distilbert/distilgpt2", "AutoModelForCausalLM"),
    "smollm2-135m": Model(
        "SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"
    ),
    "vit-base": Model("ViT-base", "google/vit-base-patch16-224", *_IMAGE),
    "resnet-50": Model("ResNet-50", "microsoft/resnet-50", *_IMAGE),
    "whisper-tiny": Model(
        "Whisper-tiny's encoder",
        "openai/whisper-tiny",
        "AutoModel",
        "input_features",
        (1, 80, 3000),
    ),
}


def chosen(parser):
    """Parse the command line, where `names` are some of the models."""
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    options = parser.parse_args()
    if unknown := set(options.names) - MODELS.keys():
        parser.error(f"no model {sorted(unknown)}, only {list(MODELS)}")
    return options


def module_of(name):
    import torch
    import transformers

    model = MODELS[name]
    module = getattr(transformers, model.kind).from_pretrained(model.source, dtype=torch.float32)
    return module.eval().get_encoder() if "encoder" in model.title else module.eval()


def inputs_of(name, length):
    model, rng = MODELS[name], np.random.default_rng(length)
    if model.shape:
        return {model.input: rng.standard_normal(model.shape, "float32")}
    ids = rng.integers(1000, 5000, (1, length))
    return {"input_ids": ids} | ({} if model.is_decoder else {"attention_mask": np.ones_like(ids)})


def example_of(name):
    """The example inputs and the `dims` of `from_torch`."""
    import torch

    model = MODELS[name]
    example = {key: torch.from_numpy(each) for key, each in inputs_of(name, 8).items()}
    dims = {} if model.shape else {e: {1: NEW if model.is_decoder else LENGTHS} for e in example}
    return example | ({"logits_to_keep": 1} if model.is_decoder else {}), dims


def graph_of(name):
    import metaschedule as ms

    past = PAST if MODELS[name].is_decoder else None
    return ms.from_torch(module_of(name), *example_of(name), past=past)


def exported(name):
    """An ONNX file of the model, and the `dims` of `from_onnx`. It is made only once."""
    model, path = MODELS[name], EXPORTS / f"{name}.onnx"
    if not path.exists():
        import torch

        from metaschedule.models.pytorch import kv_cache

        module, (kwargs, dims), args = module_of(name), example_of(name), ()
        tensors, shapes = kwargs, torch.export.ShapesCollection()
        if model.is_decoder:
            module, tensors, dims = kv_cache.unfolded(module, (), kwargs, dims, PAST)
            args, kwargs = (tensors,), {}
        for key, axes in dims.items():
            shapes[tensors[key]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        free = shapes.dynamic_shapes(module, args, kwargs) if dims else None
        with torch.no_grad():
            traced = torch.export.export(module, args, kwargs, dynamic_shapes=free, strict=False)
            program = torch.onnx.export(traced, input_names=list(tensors), opset_version=20)
        proto = program.model_proto
        for each in proto.graph.input:
            for axis in dims.get(each.name, ()):
                each.type.tensor_type.shape.dim[axis].dim_param = "new" if axis == 1 else "old"
        EXPORTS.mkdir(parents=True, exist_ok=True)
        path.write_bytes(proto.SerializeToString())
    return path, {} if model.shape else {"new": NEW if model.is_decoder else LENGTHS}
