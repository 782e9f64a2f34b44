"""Ask a server that speaks OpenAI's chat protocol, and keep a transcript that can stand in for it.

The transcript is JSON Lines. Each line has the `request` as it was sent, the `reply`, and the
`turn`: which request of which run it was.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import metaschedule as ms

KEY_VARIABLE = "METASCHEDULE_LLM_KEY"
_LONGEST_ANSWER = 1 << 20  # bytes
_CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


def check_url(url: Any) -> None:
    """The message leaves the address out, since what is wrong with it may be a key."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url if isinstance(url, str) and url.isprintable() else "")
        reachable = parts.scheme in _CONNECTIONS and parts.hostname and parts.port != 0
        if reachable and not {*"@?# "} & {*url}:
            return
    raise ms.ArgumentError(
        "the option url is an address such as http://127.0.0.1:8080/v1. Options are stored, so it "
        f"may hold no password and no query. Put a key into {KEY_VARIABLE}."
    )


class Chat:
    """A request that the transcript has is not sent again. Without a `url`, none is sent."""

    def __init__(self, url: str | None, transcript: Path, timeout: float) -> None:
        self._url, self._transcript, self._timeout = url, transcript, timeout
        self._by_request: dict[str, str] = {}
        self._by_turn: dict[str, str] = {}
        for line in transcript.read_bytes().splitlines() if transcript.is_file() else ():
            # A run that was killed may have left half a line.
            with contextlib.suppress(ValueError, LookupError, TypeError):
                entry = json.loads(line)
                self._by_request[json.dumps(entry["request"])] = str(entry["reply"])
                self._by_turn[entry["turn"]] = str(entry["reply"])

    def reply(self, request: dict[str, Any], turn: str) -> str:
        if (body := json.dumps(request)) in self._by_request:
            return self._by_request[body]
        if self._url is None:  # a live run's times differ, and with them its requests
            if turn not in self._by_turn:
                raise ms.PluginError(
                    f"{self._transcript} has no reply for this turn of this run. "
                    "Give the seed and the model that it was made with, or a url."
                )
            return self._by_turn[turn]
        try:
            with self._transcript.open("a+b", buffering=0) as file:  # before a reply is paid for
                reply = self._sent(self._url, body)
                line = json.dumps({"turn": turn, "request": request, "reply": reply})
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                file.write(b"\n" * (file.read(1) not in b"\n") + f"{line}\n".encode())
        except OSError as error:
            raise ms.PluginError(f"cannot write {self._transcript}: {error.strerror}") from None
        return reply

    def _sent(self, url: str, body: str) -> str:
        """`http.client` uses no proxy and follows no redirect, so no other address is contacted."""
        parts, key = urlsplit(url), os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ms.ArgumentError(f"{KEY_VARIABLE} must hold one line of plain text")
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}

        def without_key(text: str) -> str:
            return text.replace(key, "[key]") if key else text

        connection = _CONNECTIONS[parts.scheme](parts.netloc, timeout=self._timeout)
        try:
            connection.request("POST", f"{parts.path.rstrip('/')}/chat/completions", body, headers)
            response = connection.getresponse()
            answer = response.read(_LONGEST_ANSWER).decode(errors="replace")
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            raise ms.PluginError(f"no answer from {url}: {without_key(str(error))}") from None
        finally:
            connection.close()
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            if response.status == http.client.OK:
                return without_key(str(json.loads(answer)["choices"][0]["message"]["content"]))
        raise ms.PluginError(
            f"{url} gave no chat completion, but status {response.status}: "
            f"{without_key(answer)!r:.300}"
        )
