"""Seven public pretrained models, and their exports. Only loading a module imports PyTorch."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

EXPORTS = Path.home() / ".cache" / "metaschedule" / "exports"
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


def exported(name):
    """The ONNX file that `from_torch` reads, and its `dims`. It is made only once."""
    path, note = EXPORTS / f"{name}.onnx", EXPORTS / f"{name}.json"
    if not note.exists():
        import onnx
        import torch

        from metaschedule.models.pytorch.from_torch import export

        model = MODELS[name]
        example = {key: torch.from_numpy(each) for key, each in inputs_of(name, 8).items()}
        dims = (
            {} if model.shape else {e: {1: NEW if model.is_decoder else LENGTHS} for e in example}
        )
        example |= {"logits_to_keep": 1} if model.is_decoder else {}
        proto, sizes, _ = export(module_of(name), example, dims, PAST if model.is_decoder else None)
        EXPORTS.mkdir(parents=True, exist_ok=True)
        onnx.save(proto, path)
        note.write_text(json.dumps({key: [e, isinstance(e, tuple)] for key, e in sizes.items()}))
    stored = json.loads(note.read_text())
    return path, {
        key: tuple(each) if is_range else each for key, (each, is_range) in stored.items()
    }


def graph_of(name):
    import metaschedule as ms

    return ms.from_onnx(*exported(name), past=PAST if MODELS[name].is_decoder else None)
