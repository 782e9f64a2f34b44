"""The strategy `llm`, against a server of this file's own on loopback.

With METASCHEDULE_LLM_URL, one more test asks the real server there.
"""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import fakes
import pytest

import metaschedule as ms
from metaschedule import testing

KEY = "sk-only-for-this-test"


def towards_three(shown):
    """One step of one choice towards the optimum of `fakes.bowl`, for each choice."""
    base = shown["base"]
    return json.dumps({"candidates": [{k: v + (v < 3) - (v > 3)} for k, v in base.items()]})


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    servers = []

    def start(answer=towards_three, status=200, headers=()):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                server.seen.append((self.path, dict(self.headers), request))
                content = answer(json.loads(request["messages"][-1]["content"]))
                self.send_response(status)
                for pair in headers:
                    self.send_header(*pair)
                self.end_headers()
                self.wfile.write(
                    json.dumps({"choices": [{"message": {"content": content}}]}).encode()
                )

            def log_message(self, *_):
                pass

        servers.append(server := HTTPServer(("127.0.0.1", 0), Handler))
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield start
    for each in servers:
        each.shutdown()
        each.server_close()


def run(options, trials=12, cost=fakes.bowl, **how):
    space = fakes.grid(9, 9, cost=cost)
    return fakes.replay(space, trials, strategy=f"llm:{options}", cost_model="random", **how)


def counts(result):
    return result.options["strategy"]["accepted"], result.options["strategy"]["fallbacks"]


def test_it_shows_the_problem_and_measures_what_the_model_proposes(serve):
    server = serve()
    result = run(f"url={server.url},model=small,proposals=2", 24)
    assert result.best.candidate.decisions == (3, 3)
    assert counts(result)[0] >= 2 and sum(counts(result)) == 24
    path, headers, request = server.seen[1]
    shown = json.loads(request["messages"][-1]["content"])
    assert (path, request["model"]) == ("/v1/chat/completions", "small")
    assert shown["choices"] == {"p0": list(range(1, 10)), "p1": list(range(1, 10))}
    told = {tuple(each["candidate"].values()): each["cost"] for each in shown["results"]}
    assert told == pytest.approx({e.candidate.decisions: e.cost for e in result.records[:2]}, 1e-3)
    assert "Authorization" not in headers


@pytest.mark.parametrize(
    "reply",
    [
        "I cannot help.", None, "{", '{"candidates": 3}', '{"candidates": [[1], {}, "p0"]}',
        '{"candidates": [{"p0": 10}, {"p0": "3"}, {"p0": true}, {"p0": 3, "p9": 1}]}',
        '{"candidates":' + "[" * 100_000,
    ],
    ids=lambda reply: str(reply)[:24],
)  # fmt: skip
def test_a_bad_reply_is_counted_and_the_default_proposes(serve, reply):
    result = run(f"url={serve(lambda _: reply).url},model=m", 6)
    assert counts(result) == (0, 6) and len(set(fakes.keys(result.records))) == 6


def test_words_around_the_json_do_no_harm_and_a_repeat_is_a_fallback(serve):
    reply = 'Sure!\n```json\n{"candidates": [{"p0": 3, "p1": 3}]}\n```'
    result = run(f"url={serve(lambda _: reply).url},model=m,proposals=1", 3)
    assert result.records[0].candidate.decisions == (3, 3) and counts(result) == (1, 2)


def test_a_run_replays_from_its_transcript(serve, tmp_path):
    server = serve()
    first = run(f"url={server.url},model=m")
    asked, transcript = len(server.seen), tmp_path / "llm-transcript.jsonl"
    transcript.write_text(transcript.read_text() + '{"turn": "half a li')
    slower = {"cost": lambda point: 2 * fakes.bowl(point)}  # as a live run's times differ
    for again in (run(f"url={server.url},model=m"), run("model=m"), run("model=m", **slower)):
        assert fakes.keys(again.records) == fakes.keys(first.records)
    assert len(server.seen) == asked
    with pytest.raises(ms.PluginError, match="no reply for this turn"):
        run("model=m", seed=1)
    other = run(f"url={server.url},model=m", seed=1)
    assert fakes.keys(run("model=m", seed=1).records) == fakes.keys(other.records)


def test_the_key_is_sent_and_never_stored(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("METASCHEDULE_LLM_KEY", KEY)
    server = serve(lambda _: f"your key is {KEY}")
    strategy = f"llm:url={server.url},model=m"
    ms.compare(fakes.grid(4, 4), strategy, "random", seeds=1, trials=4, out="out")
    run(strategy.removeprefix("llm:"), 4, database="a.db")
    assert server.seen[0][1]["Authorization"] == f"Bearer {KEY}"
    files = [each for each in tmp_path.rglob("*") if each.is_file()]
    assert len(files) > 3 and not any(KEY.encode() in each.read_bytes() for each in files)
    with pytest.raises(ms.PluginError, match="status 401") as refusal:
        run(f"url={serve(lambda _: KEY, 401).url},model=other")
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(
    "url", [f"http://me:{KEY}@127.0.0.1/v1", f"http://127.0.0.1/v1?key={KEY}", "file:///v1", "8080"]
)
def test_an_address_that_could_hold_a_key_is_refused(url):
    with pytest.raises(ms.ArgumentError, match="METASCHEDULE_LLM_KEY") as refusal:
        ms.load_plugin("strategy", f"llm:url={url},model=m")
    assert KEY not in str(refusal.value)


def test_only_the_given_address_is_contacted(serve, monkeypatch):
    other = serve()
    monkeypatch.setenv("http_proxy", other.url)
    monkeypatch.setenv("no_proxy", "")
    moved = serve(status=307, headers=[("Location", f"{other.url}/chat/completions")])
    with pytest.raises(ms.PluginError, match="status 307"):
        run(f"url={moved.url},model=m")
    assert len(moved.seen) == 1 and not other.seen


def test_a_server_that_is_gone_is_an_error_and_no_silent_default(serve):
    server = serve()
    server.shutdown()
    server.server_close()
    with pytest.raises(ms.PluginError, match="no answer from"):
        run(f"url={server.url},model=m")
    with pytest.raises(ms.ArgumentError, match="needs a server"):
        run("model=m,transcript=none.jsonl")


def test_it_keeps_the_contract_on_schedules(serve):
    def last_options(shown):
        assert "for " in shown["problem"]["loops of the base"]
        return json.dumps({"candidates": [{k: e[-1]} for k, e in shown["choices"].items()]})

    server = serve(last_options)
    testing.check_strategy(f"llm:url={server.url},model=m")
    assert server.seen


@pytest.mark.skipif("METASCHEDULE_LLM_URL" not in os.environ, reason="needs a real server")
def test_a_real_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = run(f"url={os.environ['METASCHEDULE_LLM_URL']},model=small,proposals=2", 6)
    assert counts(first)[0] > 0 and sum(counts(first)) == 6
    assert fakes.keys(run("model=small,proposals=2", 6).records) == fakes.keys(first.records)
