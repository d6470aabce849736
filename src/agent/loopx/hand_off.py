"""Listens on LoopX's hand-off socket for one wake, and holds the guard at each new replan.

Arguments: the socket's path, the wake's decision folder, its turn's ID, and the obligations that are known.
It prints one JSON object on a line for each event. After a replan it waits for a line on stdin.
"""

import contextlib
import hashlib
import json
import os
import select
import socket
import stat
import sys
import time
from pathlib import PurePath
from typing import Any

MAX_REQUEST_BYTES = 4096
MAX_DECISION_BYTES = 8 << 20
REQUEST_SECONDS = 5.0


def say(**event: object) -> None:
    print(json.dumps(event), flush=True)


def listen(path: str) -> socket.socket:
    folder = os.path.dirname(path)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    os.chmod(folder, 0o700)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    return listener


def read_request(connection: socket.socket) -> bytes:
    request = b""
    give_up = time.monotonic() + REQUEST_SECONDS
    while b"\n" not in request and len(request) <= MAX_REQUEST_BYTES:
        connection.settimeout(max(give_up - time.monotonic(), 0.001))
        piece = connection.recv(MAX_REQUEST_BYTES)
        if not piece:
            break
        request += piece
    if len(request) > MAX_REQUEST_BYTES:
        raise ValueError("the request is too long")
    return request


def read_decision(folder: str, path: str) -> bytes:
    """Reads `folder/decision-*/decision.json` where it lies, and follows no link on the way."""
    inner = PurePath(path).parent
    if inner.parent != PurePath(folder) or not inner.match("decision-*") or PurePath(path).name != "decision.json":
        raise ValueError("the path is not in this wake's folder")
    with contextlib.ExitStack() as opened:
        descriptor = None
        for name in (folder, inner.name, "decision.json"):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            opened.callback(os.close, descriptor)
        assert descriptor is not None
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise ValueError("the decision is not a file")
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(MAX_DECISION_BYTES)


def obligation_of(decision: Any, turn: str) -> str | None:
    """None for an ordinary decision, and for one that only settles earlier work."""
    replan = decision.get("replan_action_packet") or {}
    if replan.get("decision") != "replan_required" or replan.get("settlement_only"):
        return None
    if decision["heartbeat_receipt"]["turn_instance_id"] != turn:
        raise ValueError("the decision is of another wake")
    return str(replan["obligation_id"])[:200]


def answer(connection: socket.socket, folder: str, turn: str, known: set[str]) -> None:
    request = json.loads(read_request(connection))
    content = read_decision(folder, request["path"])
    if hashlib.sha256(content).hexdigest() != request["sha256"]:
        raise ValueError("the decision has another digest")
    obligation = obligation_of(json.loads(content), turn)
    if obligation is not None and obligation not in known:
        known.add(obligation)
        say(replan=obligation)
        sys.stdin.readline()
    connection.settimeout(REQUEST_SECONDS)
    release = json.dumps({"released": True, "sha256": request["sha256"]}, separators=(",", ":"))
    connection.sendall(release.encode() + b"\n")


def main() -> None:
    path, folder, turn, *obligations = sys.argv[1:]
    listener = listen(path)
    known = set(obligations)
    say(listening=True)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        # A failure here is ours, and no refusal: it ends this program.
        connection, _ = listener.accept()
        with connection:
            try:
                answer(connection, folder, turn, known)
            except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                say(refused=f"{type(error).__name__}: {error}"[:200])


if __name__ == "__main__":
    main()
