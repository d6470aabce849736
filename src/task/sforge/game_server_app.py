"""Serves one game of Jericho's. Tasks start it by this name, with the flags that SForge's has."""

import argparse
import importlib
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any


class Game:
    def __init__(self, rom: str) -> None:
        self.machine = importlib.import_module("jericho").FrotzEnv(rom)
        observation = self.machine.reset()[0]
        highest = int(self.machine.get_max_score() or 0)
        self.state = {"observation": observation, "score": 0, "peak_score": 0, "max_score": highest}
        self.state |= {"done": False, "moves": 0}

    def move(self, action: str) -> None:
        observation, _, is_done, _ = self.machine.step(action)
        score = int(self.machine.get_score())
        self.state |= {"observation": observation, "score": score, "peak_score": max(score, self.state["peak_score"])}
        self.state |= {"done": bool(is_done), "moves": self.state["moves"] + 1}


class Handler(BaseHTTPRequestHandler):
    rom = ""
    game: Game

    def do_GET(self) -> None:
        self.answer({"ok": True})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/new":
            Handler.game = Game(self.rom)
        else:
            self.game.move(request["action"])
        self.answer(self.game.state)

    def answer(self, document: dict[str, Any]) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


parser = argparse.ArgumentParser()
parser.add_argument("--rom", required=True)
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--host")
flags = parser.parse_args()
Handler.rom = flags.rom
HTTPServer(("127.0.0.1", flags.port), Handler).serve_forever()
