"""Gives the agent sessions of a task's game, and keeps each one's score in a file that the runner reads.

The task's server has one fixed port, and so one session at a time. Another is taken up by making its moves again. They are on
disk, so a restored container can do the same.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

PORT = int(sys.argv[1])
SCORES = Path(sys.argv[2])
SERVER_SCRIPT = sys.argv[3]
SESSIONS = SCORES.with_name("sessions.json")
GAME = "http://127.0.0.1:8000"
MAX_OPEN = 3
MAX_REQUEST_BYTES = 1 << 16
PATIENCE_SEC = 60
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Document = dict[str, Any]


def ask_game(path: str, request: "Document | None" = None) -> Document:
    body = None if request is None else json.dumps(request).encode()
    asked = urllib.request.Request(GAME + path, body, {"Content-Type": "application/json"})
    with WITHOUT_PROXY.open(asked, timeout=PATIENCE_SEC) as answer:
        return dict(json.load(answer))


def replace(path: Path, text: str) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)


class Sessions:
    def __init__(self) -> None:
        self.all: dict[str, Document] = json.loads(SESSIONS.read_text()) if SESSIONS.exists() else {}
        self.server: subprocess.Popen[bytes] | None = None
        # The one that the server holds.
        self.live: str | None = None

    def start_server(self) -> None:
        """Each session gets a new process, so that none finds what another has left in memory."""
        self.live = None
        if self.server:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.server.pid, signal.SIGKILL)
            self.server.wait()
        self.server = subprocess.Popen(["/bin/bash", SERVER_SCRIPT], start_new_session=True)
        give_up = time.monotonic() + PATIENCE_SEC
        while time.monotonic() < give_up:
            with contextlib.suppress(OSError, ValueError):
                ask_game("/health")
                return
            time.sleep(0.05)
        # The runner takes a sidecar's crash for the task's fault.
        sys.exit("the game's server does not start")

    def begin(self) -> Document:
        still_open = [session for session in self.all.values() if session["is_open"]]
        for session in still_open[: 1 - MAX_OPEN]:
            session["is_open"] = False
        self.start_server()
        state = ask_game("/new", {})
        self.live = uuid.uuid4().hex[:12]
        self.all[self.live] = {"is_open": True, "actions": [], "state": state}
        return {**state, "session_id": self.live}

    def move(self, name: str, action: str) -> Document:
        session = self.all[name]
        if self.live != name:
            self.start_server()
            ask_game("/new", {})
            for earlier in session["actions"]:
                ask_game("/step", {"action": earlier})
        self.live = None
        state = ask_game("/step", {"action": action})
        self.live = name
        session["actions"].append(action)
        session["state"] |= state
        session["is_open"] = not state.get("done")
        return {**state, "session_id": name}

    def serve(self, method: str, path: str, request: Any) -> "tuple[int, Document]":
        if (method, path) == ("POST", "new"):
            return 200, self.begin()
        name, _, verb = path.partition("/")
        session = self.all.get(name)
        if not session or not session["is_open"]:
            return 404, {"detail": "there is no such open session"}
        state = {**session["state"], "session_id": name, "observation": ""}
        if (method, verb) == ("GET", "status"):
            return 200, state
        if (method, verb) == ("POST", "close"):
            session["is_open"] = False
            return 200, {**state, "final_score": state.get("score", 0)}
        if (method, verb) == ("POST", "step") and isinstance(request, dict) and isinstance(request.get("action"), str):
            return 200, self.move(name, request["action"])
        return 422, {"detail": "the requests are /new, and a session's /step with an action, /status and /close"}

    def save(self) -> None:
        SCORES.parent.mkdir(exist_ok=True)
        for session in self.all.values():
            if not session["is_open"]:
                session["actions"] = []
        replace(SESSIONS, json.dumps(self.all))
        states = [session["state"] for session in self.all.values()]
        scores = [{key: state.get(key, 0) for key in ("score", "max_score")} for state in states]
        replace(SCORES, "".join(json.dumps(score) + "\n" for score in scores))


class Handler(BaseHTTPRequestHandler):
    # A client that is frozen in the middle of its request must not hold up the next for ever.
    timeout = PATIENCE_SEC

    def do_POST(self) -> None:
        try:
            body = self.rfile.read(min(int(self.headers.get("Content-Length", 0)), MAX_REQUEST_BYTES))
            status, answer = sessions.serve(self.command, self.path.strip("/"), json.loads(body or b"{}"))
        except ValueError:
            status, answer = 422, {"detail": "that is not JSON"}
        except urllib.error.HTTPError as refusal:
            status, answer = refusal.code, {"detail": "the game has refused that"}
        except OSError:
            status, answer = 502, {"detail": "the game did not answer; try again"}
        sessions.save()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST


sessions = Sessions()
listener = HTTPServer(("", PORT), Handler)
sessions.start_server()
sessions.save()
listener.serve_forever()
