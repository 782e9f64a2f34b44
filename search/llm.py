"""A language model as the search: it is shown the problem, the choices and the results so far."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import metaschedule as ms
from search.base import check_option
from search.chat import Chat, check_url
from search.evolutionary import EvolutionarySearch

_BEST, _LATEST = 10, 6  # results that it is shown
_OPTIONS = 24  # of one choice, evenly spread
_PROGRAM = 3000  # characters
_TASK = (
    "You tune a program. The user gives JSON with the problem, the choices with their options, and "
    "results so far. A lower cost is better, and null means that it failed. Propose {count} new "
    'candidates that may cost less. Reply with JSON alone: {{"candidates": [{{CHOICE: OPTION}}]}}. '
    'A choice that you leave out is as in "base".'
)


class LanguageModelSearch(EvolutionarySearch):
    """Asks `model` at `url` for `proposals` candidates at a time.

    In place of one that is malformed, illegal or known, the default search proposes. `schema` asks
    the server to hold the reply to a JSON schema. All is kept in the file `transcript`, from which
    a run with no `url` is replayed.
    """

    option_names = ("url", "model", "proposals", "temperature", "schema", "accepted", "fallbacks")

    def __init__(
        self,
        url: str | None = None,
        model: str = "",
        transcript: str | os.PathLike[str] = "llm-transcript.jsonl",
        proposals: int = 4,
        temperature: float = 0.7,
        schema: bool = True,
        timeout: float = 300.0,
    ) -> None:
        super().__init__()
        if url is not None:
            check_url(url)
        elif not os.path.isfile(transcript):
            raise ms.ArgumentError(
                "llm needs a server, as in llm:url=http://127.0.0.1:8080/v1,model=NAME, "
                f"or the transcript {os.fspath(transcript)} to replay"
            )
        if not str(model) or not isinstance(schema, bool):
            raise ms.ArgumentError("llm needs the name of a model, and schema is true or false")
        check_option("proposals", proposals, 1)
        check_option("temperature", temperature, 0.0, 2.0)
        check_option("timeout", timeout, 0.001)
        self.url, self.model, self.transcript = url, str(model), Path(transcript)
        self.proposals, self.temperature = proposals, temperature
        self.schema, self.timeout = schema, timeout
        self.accepted = self.fallbacks = 0

    def start(self, context: ms.SearchContext) -> None:
        super().start(context)
        self._chat = Chat(self.url, self.transcript, self.timeout)
        self._seed, self._turns = int(self.rng.integers(2**31)), 0
        self._first = self.space.sample(self.rng)
        members = [(self.space.adopt(each.candidate), each) for each in context.history]
        self._results = [(own, each.cost) for own, each in members if own == each.candidate]
        self.accepted = self.fallbacks = 0

    def tell(self, records: Sequence[ms.Record]) -> None:
        super().tell(records)
        self._results += [(each.candidate, each.cost) for each in records]

    def ask(self, n: int) -> list[ms.Candidate]:
        if (n := min(n, self.proposals)) < 1:
            return []
        best = sorted(self._results, key=lambda pair: pair[1])[:_BEST]
        base = best[0][0] if best else self._first
        choices = {e.name: _shown(e) for e in self.space.choices(base) if len(e.options) > 1}
        self._turns += 1
        workload, target = self.context.workload, self.context.target
        turn = f"{workload.key} {target.key} {self.model} {self._seed} {self._turns}"
        reply = self._chat.reply(self._request(base, choices, best, n), turn)
        batch = self.claim((self._candidate(each, base, choices) for each in _proposals(reply)), n)
        self.accepted += len(batch)
        while len(batch) < n and (others := super().ask(n - len(batch))):
            self.fallbacks += len(others)
            batch += others
        return batch

    def _request(
        self, base: ms.Candidate, choices: dict[str, list[Any]], best: list[Any], count: int
    ) -> dict[str, Any]:
        results = [
            {"candidate": self._named(each), "cost": float(f"{cost:.4g}") if cost < 1e300 else None}
            for each, cost in dict.fromkeys([*best, *self._results[-_LATEST:]])
        ]
        problem = {"name": self.context.workload.name, "target": self.context.target.key}
        if base.plan is not None:
            problem["loops of the base"] = str(base.plan)[:_PROGRAM]
        shown = {"problem": problem, "choices": choices, "base": self._named(base)}
        messages = [
            {"role": "system", "content": _TASK.format(count=count)},
            {"role": "user", "content": json.dumps(shown | {"results": results})},
        ]
        request = {"model": self.model, "messages": messages, "temperature": self.temperature}
        request["seed"] = (self._seed + self._turns) % 2**31
        request["max_tokens"] = 64 + count * (16 + len(json.dumps(shown["base"])))
        if self.schema:
            one = _object({name: {"enum": options} for name, options in choices.items()})
            several = {"type": "array", "items": one, "minItems": count, "maxItems": count}
            schema = {"name": "candidates", "schema": _object({"candidates": several})}
            request["response_format"] = {"type": "json_schema", "json_schema": schema}
        return request

    def _named(self, candidate: ms.Candidate) -> dict[str, Any]:
        pairs = zip(self.space.choices(candidate), candidate.decisions)
        return {choice.name: value for choice, value in pairs if len(choice.options) > 1}

    def _candidate(
        self, proposal: Any, base: ms.Candidate, choices: dict[str, list[Any]]
    ) -> ms.Candidate | None:
        """None unless each value is an option. Later choices follow as nearly as they can."""
        if not isinstance(proposal, dict) or not proposal or proposal.keys() - choices.keys():
            return None
        wishes = self._named(base)
        for choice in self.space.choices(base):
            if choice.name in proposal:
                options = {json.dumps(each): each for each in choice.options}
                if (text := json.dumps(proposal[choice.name])) not in options:
                    return None
                wishes[choice.name] = options[text]

        def choose(choice: ms.Choice) -> Any:
            return choice.nearest(wishes[choice.name]) if choice.name in wishes else None

        with contextlib.suppress(ms.InvalidCandidate):
            return self.space.sample(self.rng, choose)
        return None


def _shown(choice: ms.Choice) -> list[Any]:
    return list(choice.options[:: -(-len(choice.options) // _OPTIONS)])


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _proposals(reply: str) -> list[Any]:
    """Models put words and fences around their JSON."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return list(json.JSONDecoder().raw_decode(reply, reply.index("{"))[0]["candidates"])
    return []
