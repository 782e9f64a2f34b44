"""PyTorch modules, through `from_torch` and `torch.compile`."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch_routes import Function, compiled, imported

import metaschedule as ms
from metaschedule.cli import options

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
        (lambda x: torch.linalg.det((x * 2)[:4].reshape(2, 2)), "det"),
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


@pytest.mark.parametrize("freeze", [False, True])
def test_compile_follows_weights_that_change_or_move(freeze, exports):
    module, x = (
        torch.nn.Sequential(torch.nn.Linear(70, 90), torch.nn.BatchNorm1d(90)),
        torch.ones(2, 70),
    )
    layer, norm = module.eval()
    fast = torch.compile(module, backend="metaschedule", options={"freeze": freeze})
    changes = [
        module.share_memory,
        lambda: layer.weight.mul_(2),
        lambda: setattr(layer.weight, "data", torch.randn(70, 90).t()),
        lambda: setattr(layer, "bias", torch.nn.Parameter(torch.ones(90))),
    ]
    uncounted = [
        lambda: layer.weight.data[41, 13].add_(5),
        lambda: np.put(layer.bias.detach().numpy(), 17, 9),
        lambda: norm.running_mean.data[3].add_(5),
    ]
    with torch.no_grad():
        fast(x)
        for change in changes if freeze else uncounted:
            change()
            torch.testing.assert_close(fast(x), module(x), rtol=1e-4, atol=1e-4)
        if not freeze:
            assert len(exports) == 1 and not exports[0]._constants
            for change in changes:
                change()
                torch.testing.assert_close(fast(x), module(x), rtol=1e-4, atol=1e-4)
    assert len(exports[0].inputs) == (1 if freeze else 7)


def test_an_imported_graph_has_a_copy_of_the_weights():
    module, x = torch.nn.Linear(3, 2).requires_grad_(False), torch.ones(1, 3)
    graph, wanted = ms.from_torch(module, (x,)), module(x)
    module.share_memory().weight.data[0, 0] = 9
    np.testing.assert_allclose(ms.compile(graph)(input=x)[0], wanted, 1e-5)


def test_only_the_results_that_would_have_gradients_require_them(exports):
    layer = torch.nn.Linear(3, 3)
    results = compiled(lambda x: ((layer(x) + 1).detach(), layer(x), x * 2), ())(torch.ones(3))
    assert [each.requires_grad for each in results] == [False, True, False]


_AT_SIZE_1 = {
    "another path": lambda x, y: x * 2 if x.shape[0] == 1 else x + 100,
    "another number": lambda x, y: x + (2 if x.shape[0] < 2 else 3),
    "another literal": lambda x, y: x + torch.tensor(2.0 if x.shape[0] == 1 else 3.0),
    "a path that needs two sizes": lambda x, y: -x if x.shape[0] == 1 and y.shape[0] > 4 else x + 0,
    "another rank": lambda x, y: x.squeeze().sum(0),
}


@pytest.mark.parametrize("name", _AT_SIZE_1)
def test_another_branch_at_size_1_is_taken_or_refused(name):
    function, example = _AT_SIZE_1[name], (torch.ones(4, 2), torch.ones(3))
    dims, one = {"x_0": {0: (1, 8)}, "x_1": {0: (1, 8)}}, (torch.ones(1, 2), torch.ones(5))
    ours, fast = (route(function, example, dims) for route in (imported, compiled))
    torch.testing.assert_close(ours(*example), [function(*example)])
    with pytest.raises(ms.ArgumentError, match=r"traced for|change the rank"):
        ours(*one)
    torch.testing.assert_close(fast(*example) + fast(*one), [function(*example), function(*one)])


def test_a_question_about_size_1_that_changes_nothing_is_allowed():
    def function(x):
        return x.t().reshape(-1) * (3 if x.shape[0] > 1 and x.dtype == torch.int8 else 2)

    run, x = imported(function, [torch.ones(4, 2)], {"x_0": {0: (1, 8)}}), torch.rand(1, 2)
    torch.testing.assert_close(run(x), [function(x)])


def test_a_check_of_a_size_holds_in_each_call():
    def function(x):
        torch._check(x.shape[0] <= 6)
        return x + 1

    run = imported(function, [torch.ones(4)], {"x_0": {0: (1, 8)}})
    assert run(torch.ones(6))[0].tolist() == [2] * 6
    with pytest.raises(ms.ArgumentError, match="traced for"):
        run(torch.ones(7))


def test_another_branch_at_an_empty_past_is_refused():
    def function(x, rows):
        joined = torch.cat([rows, x], 0)
        return joined.sum(0) * (2 if rows.shape[0] == 0 else 1), joined

    example, dims = (torch.ones(1, 4), torch.ones(3, 4)), {"x_1": {0: (0, 8)}}
    model = ms.compile(ms.from_torch(Function(function), example, dims, past=(0, 8)))
    with pytest.raises(ms.ArgumentError, match="past is empty"):
        model(x_0=torch.ones(1, 4))


def test_longrope_is_refused_for_its_real_cause():
    transformers = pytest.importorskip("transformers")
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 2, "long_factor": [2.0] * 2}
    config = transformers.Phi3Config(
        vocab_size=20, hidden_size=8, intermediate_size=8, num_hidden_layers=1, pad_token_id=0,
        num_attention_heads=2, original_max_position_embeddings=4, max_position_embeddings=16,
        rope_parameters=rope, use_cache=False,
    )  # fmt: skip
    module, ids = transformers.Phi3ForCausalLM(config).eval(), torch.arange(6)[None]
    with pytest.raises(ms.WorkloadError, match=r"inv_freq|depends on data") as refusal:
        ms.from_torch(module, {"input_ids": ids})
    assert "eval" not in str(refusal.value)
    with torch.no_grad():
        found = compiled(lambda x: module(x).logits, (), whole=False)(ids)
        torch.testing.assert_close(found, [module(ids).logits])


def test_a_buffer_that_changes_in_eval_mode_is_named():
    with pytest.raises(ms.WorkloadError, match=r"'calls' as it runs\. A graph keeps no state"):
        ms.from_torch(Mixed().eval(), (torch.ones(3, 4),))


def test_neither_onnx_nor_onnxscript_is_needed():
    script = """
import sys
sys.modules.update(dict.fromkeys(["onnx", "onnxscript", "onnx_ir"]))
import torch, metaschedule as ms

class Summing(torch.nn.Module):
    def forward(self, x, rows):
        rows = torch.cat([rows, x])
        return rows.sum(), rows

x = torch.ones(2)
print(ms.compile(ms.from_torch(torch.nn.ReLU(), (x,)))(input=x)[0].sum())
model = ms.compile(ms.from_torch(Summing(), (x, torch.ones(3)), {"rows": {0: (0, 8)}}, past=(0, 8)))
cache = model.new_cache()
print([model(cache, x=x)[0] for _ in range(2)][1])
print(torch.compile(lambda x: (x * 3).sum(), backend="metaschedule")(x).item())
"""
    command = [sys.executable, "-W", "error:a part of the model", "-c", script]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.split() == ["2.0", "4.0", "6.0"], result.stderr
