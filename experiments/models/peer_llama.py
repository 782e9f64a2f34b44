"""SmolLM2-135M with 4-bit weights, beside llama.cpp with Q4_0 throughout. It resumes.

It needs the extra `peers`, `transformers`, `gguf`, and llama.cpp built for this CPU:

    CMAKE_ARGS=-DGGML_NATIVE=ON pip install --no-binary llama-cpp-python llama-cpp-python
"""

import argparse
import ctypes
import time
import warnings
from importlib.metadata import version

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import cached, publish, source, state, table
from experiments.models.graphs import tuned
from experiments.models.pretrained import MODELS, graph_of, inputs_of, module_of

NAME, PROMPT, TOKENS, ROUNDS, SECONDS = "smollm2-135m", 128, 32, 9, 90
TEXT = (
    "A compiler turns a program into instructions that a processor can run. It reads the source, "
    "checks that it makes sense, and then looks for ways to do the same work in less time. Many of "
    "those ways depend on the machine: how large its caches are, how many numbers it can add at "
    "once, and how many cores share the memory. For this reason, some compilers try several "
    "versions of a loop, measure each of them, and keep the one that turns out to be the fastest."
)

# An engine starts a sequence. It gives a function from further tokens to the last one's logits.


def write_gguf(module, path):
    """The float32 weights, without a tokenizer."""
    import gguf

    config, writer = module.config, gguf.GGUFWriter(path, "llama")
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in module.named_parameters():
        weight = parameter.detach().numpy()
        if count := heads.get(name.split(".")[-2]):  # llama.cpp turns neighbours, not halves
            weight = (
                weight.reshape(count, 2, -1, len(weight.T)).swapaxes(1, 2).reshape(weight.shape)
            )
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp(module, flash_attention):
    import llama_cpp as theirs

    path = state(f"{NAME}-q4_0.gguf")
    if not path.exists():
        write_gguf(module, wide := state(f"{NAME}.gguf"))
        how = theirs.llama_model_quantize_default_params()
        how.ftype, how.pure = theirs.LLAMA_FTYPE_MOSTLY_Q4_0, True
        theirs.llama_model_quantize(bytes(wide), bytes(path), ctypes.byref(how))
        wide.unlink()
    model = theirs.llama_model_load_from_file(bytes(path), theirs.llama_model_default_params())
    how = theirs.llama_context_default_params()
    how.n_ctx, how.flash_attn_type = 512, int(flash_attention)
    how.n_threads = how.n_threads_batch = ms.Target().num_cores
    context = theirs.llama_init_from_model(model, how)

    def step(tokens):
        ids = (theirs.llama_token * len(tokens))(*tokens)
        if theirs.llama_decode(context, theirs.llama_batch_get_one(ids, len(tokens))):
            raise RuntimeError("llama.cpp failed")
        logits = theirs.llama_get_logits_ith(context, -1)
        return np.ctypeslib.as_array(logits, (module.config.vocab_size,)).copy()

    def start():
        theirs.llama_memory_clear(theirs.llama_get_memory(context), False)
        return step

    return start


def ours(graph, database):
    with warnings.catch_warnings(action="ignore"):
        model = ms.compile(graph, database)

    def start():
        cache = model.new_cache()
        return lambda tokens: model(cache, input_ids=np.array([tokens]))[0].ravel()

    return start


def seconds(start, tokens):
    """Of the prompt, and the median of the tokens after it. Other threads stop spinning first."""
    time.sleep(0.2)
    start()(tokens[:8])
    step, times = start(), []
    for part in (tokens[:PROMPT], *([each] for each in tokens[PROMPT:])):
        began = time.perf_counter()
        step(part)
        times.append(time.perf_counter() - began)
    return times[0], np.median(times[1:])


def divergence(start, tokens, exact):
    """Kullback and Leibler's from the `exact` logits, on average over the positions."""
    step = start()
    logits = np.array([[step([each]) for each in tokens], exact], "float64")
    rough, right = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    return (np.exp(right) * (right - rough)).sum(-1).mean()


def main(limit):
    import torch
    from transformers import AutoTokenizer

    module, graph = module_of(NAME), graph_of(NAME).quantized(4, activations="int8")
    text = AutoTokenizer.from_pretrained(MODELS[NAME].source)(TEXT).input_ids
    exact = module(torch.tensor([text])).logits[0].detach().numpy()
    tuned(graph, database := cached(f"llama-{limit}.db"), limit)
    engines = {
        f"Ours, tuned for {limit} s": ours(graph, database),
        "Ours, untuned": ours(graph, None),
        "llama.cpp": llama_cpp(module, False),
        "llama.cpp with flash attention": llama_cpp(module, True),
    }
    tokens = inputs_of(NAME, PROMPT + TOKENS)["input_ids"][0].tolist()
    rounds = [[seconds(each, tokens) for each in engines.values()] for _ in range(ROUNDS)]
    times = np.median(rounds, axis=0) * 1e3
    rows = [
        [name, f"{prompt:.1f}", f"{token:.2f}", f"{divergence(start, text, exact):.3f}"]
        for (name, start), (prompt, token) in zip(engines.items(), times)
    ]
    leads = times[2:].min(axis=0) / times[0]
    rows.append(["**Our speed over the faster**", *(f"**{each:.2f}×**" for each in leads), ""])
    header = ["", f"A prompt of {PROMPT} tokens, ms", "Each next token, ms", "Divergence"]
    note = f"With llama-cpp-python {version('llama-cpp-python')}. {source()}"
    publish("results/models.md", "llama", f"{table(header, rows)}\n\n{note}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=int, default=SECONDS, help="of tuning")
    main(parser.parse_args().seconds)
