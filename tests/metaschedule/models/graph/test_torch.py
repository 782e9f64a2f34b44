"""PyTorch modules, through `from_torch` and `torch.compile`. They need the extra `torch`."""

import warnings

import numpy as np
import pytest

import metaschedule as ms
from metaschedule.cli import options

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
pytestmark = pytest.mark.filterwarnings("ignore:.*run untuned")


class Scorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = torch.nn.Embedding(20, 8), torch.nn.Linear(8, 5)

    def forward(self, ids, mask, scale=1.0):
        scores = self.layer(self.table(ids).sin()) * scale
        return scores.masked_fill(~mask[..., None], 0).softmax(-1), ids > 3


def arguments(length):
    return torch.arange(length)[None] % 20, torch.arange(length)[None] % 3 > 0


@pytest.fixture
def exports(monkeypatch):
    """The graphs that the back end makes."""
    from metaschedule.models.pytorch import backend

    made = []
    torch.compiler.reset()
    monkeypatch.setattr(
        backend, "from_torch", lambda *a: made.append(ms.from_torch(*a)) or made[-1]
    )
    return made


def test_from_torch_with_a_dynamic_length():
    module, (ids, mask) = Scorer(), arguments(4)
    example = {"mask": mask, "ids": ids, "scale": 2.0}
    graph = ms.from_torch(module, example, dims={"ids": {1: (1, 16)}, "mask": {-1: (1, 16)}})
    assert {each.name for each in graph.inputs} == {"ids", "mask"}
    assert len({each.shape for each in graph.inputs}) == 1
    model = ms.compile(graph)
    for ids, mask in map(arguments, (1, 23)):
        for found, right in zip(model(ids=ids, mask=mask), module(ids, mask, 2.0), strict=True):
            np.testing.assert_allclose(found, right.detach().numpy(), 1e-5, strict=True)


@pytest.mark.parametrize(
    ("example", "dims", "message"),
    [
        (arguments(4)[:1], None, "do not fit forward"),
        (arguments(4), {"id": {1: (1, 8)}}, "Did you mean 'ids'"),
        (arguments(4), {"ids": (1, 8)}, "maps some of its 2 axes"),
    ],
)
def test_bad_arguments_are_refused(example, dims, message):
    with pytest.raises(ms.ArgumentError, match=message):
        ms.from_torch(Scorer(), example, dims)


class Branching(torch.nn.Module):
    def forward(self, X):
        return (X * 2 if X.shape[0] > 4 and X.shape[0] % 2 == 0 else X + 100), X


def test_a_size_at_which_the_module_would_branch_otherwise_is_refused():
    model = ms.compile(ms.from_torch(Branching(), (torch.ones(8),), {"X": {0: (1, 16)}}))
    assert model(X=torch.ones(6))[0].tolist() == [2] * 6
    for size in (4, 7):
        with pytest.raises(ms.ArgumentError, match=rf"traced for .* X.shape\[0\] = {size}"):
            model(X=torch.ones(size))


def test_a_module_that_changes_its_state_is_refused():
    with pytest.raises(ms.WorkloadError, match="eval"):
        ms.from_torch(torch.nn.BatchNorm1d(3), (torch.ones(2, 3),))


def test_compile_follows_new_sizes_and_new_weights(exports):
    module = Scorer()
    fast = torch.compile(module, backend="metaschedule")
    with torch.no_grad():
        for length in (4, 6, 9, 30):
            torch.testing.assert_close(fast(*arguments(length)), module(*arguments(length)))
        assert len(exports) == 2  # for the first size, and for any
        module.load_state_dict(Scorer().state_dict())
        torch.testing.assert_close(fast(*arguments(5)), module(*arguments(5)))
        module.layer.weight.data.mul_(2)  # which PyTorch does not count
        torch.testing.assert_close(fast(*arguments(5)), module(*arguments(5)))
    with pytest.raises(ms.ArgumentError, match="for inference"):
        fast(*arguments(5))[0].sum().backward()


def test_compile_follows_a_float_until_it_keeps_changing(exports, monkeypatch):
    monkeypatch.setattr("metaschedule.models.pytorch.backend._MOST_VALUES", 2)
    module = Scorer().requires_grad_(False)
    compiled = torch.compile(module, backend="metaschedule")

    def check(scale):
        given = *arguments(5), scale
        torch.testing.assert_close(compiled(*given)[0], module(*given)[0])

    for scale in (0.5, 2.0, 3.0, 2.0):
        check(scale)
    assert len(exports) == 3
    with pytest.warns(UserWarning, match="keeps changing"):
        check(4.0)


def test_compile_tunes_into_a_database(exports, tmp_path):
    module, x = torch.nn.Linear(8, 8), torch.ones(2, 8)
    chosen = {"trials": 3, "database": tmp_path / "tuning.db"}
    with torch.no_grad():
        torch.testing.assert_close(
            torch.compile(module, backend="metaschedule", options=chosen)(x), module(x)
        )
    with ms.Database(chosen["database"]) as database:
        assert len(database.records()) == 3


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: torch.linalg.det((x * 2)[:4].reshape(2, 2)), "Det"),
        (lambda x: x.add_(1) * 2, "changes"),
    ],
)
def test_what_we_cannot_take_runs_in_pytorch_with_one_warning(function, reason, exports):
    fast, ours, theirs = (
        torch.compile(function, backend="metaschedule"),
        *torch.rand(5).repeat(2, 1),
    )
    ours = ours.clone()
    with warnings.catch_warnings(record=True, action="always") as told:
        for _ in range(2):
            torch.testing.assert_close((fast(ours), ours), (function(theirs), theirs))
    assert [reason in str(e.message) for e in told if "in PyTorch" in str(e.message)] == [True]
    assert [len(each.tasks()) for each in exports] == [1]  # the multiplication


class Mixed(torch.nn.Module):
    """Views and changes in place reach across the calls that PyTorch must run."""

    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        y = self.first(x).relu_()
        column = y[:, 0]
        top, _ = y.max(1)
        y *= torch.lgamma(top + 3)[:, None]
        z = self.last(y.view(x.shape[0], 4)) + column[:, None] * self.calls
        return z, z[:, 1:], column


def test_only_the_calls_that_we_cannot_take_run_in_pytorch(exports):
    ours, theirs = Mixed(), Mixed()
    theirs.load_state_dict(ours.state_dict())
    fast = torch.compile(ours, backend="metaschedule", dynamic=True)
    with torch.no_grad(), warnings.catch_warnings(record=True, action="always") as told:
        for x in map(torch.randn, [(3, 4), (5, 4), (7, 4)]):
            torch.testing.assert_close(found := fast(x), theirs(x))
    assert found[1].untyped_storage().data_ptr() == found[0].data_ptr()
    (message,) = [str(each.message) for each in told if "in PyTorch" in str(each.message)]
    assert [line.split(":")[0].strip() for line in message.splitlines()[1:]] == [
        "iadd",
        "lgamma",
        "imul",
    ]
    assert len(exports) == 2  # one for each dense layer, whatever the size and the count of calls


def test_a_decoder_of_transformers_keeps_its_cache():
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=20, hidden_size=16, intermediate_size=24, num_hidden_layers=1,
        num_attention_heads=4, num_key_value_heads=2, initializer_range=0.3,
    )  # fmt: skip
    module, ids = transformers.LlamaForCausalLM(config).eval(), torch.arange(14).reshape(2, 7)
    mask = (ids != 8).long()
    example = {"input_ids": ids[:, :3], "attention_mask": mask[:, :3]}
    model = ms.compile(ms.from_torch(module, example, {"input_ids": {1: (1, 8)}}, past=(0, 16)))
    cache, right = model.new_cache(), module(ids, mask).logits.detach().numpy()
    for start, end in ((0, 3), (3, 4), (4, 7)):
        (found,) = model(cache, input_ids=ids[:, start:end], attention_mask=mask[:, :end])
        np.testing.assert_allclose(found, right[:, start:end], 1e-4, 1e-5, strict=True)


def test_a_result_lies_in_memory_as_pytorchs_does(exports):
    result = torch.compile(lambda x: (x * 2).t(), backend="metaschedule")(torch.ones(2, 3))
    assert (result.stride(), len(exports)) == ((1, 3), 1)


def test_the_command_line_takes_a_module(tmp_path):
    source = (
        "import torch\ndef build(n=4):\n    return torch.nn.Linear(n, 2), (torch.ones(3, n),)\n"
    )
    (tmp_path / "mine.py").write_text(source)
    graph = options.parse_workloads([f"{tmp_path}/mine.py:build", "n=6"], None)
    assert graph.inputs[0].shape == (3, 6)


class Summing(torch.nn.Module):
    def forward(self, x, rows):
        rows = torch.cat([rows, x * 2], 1)
        return rows.sum(1), rows


def test_a_module_with_its_past_as_a_tensor():
    example, dims = (
        (torch.ones(1, 2, 4), torch.ones(1, 3, 4)),
        {"x": {1: (1, 4)}, "rows": {1: (0, 8)}},
    )
    model = ms.compile(ms.from_torch(Summing(), example, dims, past=(0, 8)))
    cache = model.new_cache()
    assert [model(cache, x=torch.ones(1, n, 4))[0][0, 0] for n in (3, 1, 1)] == [6, 8, 10]
