"""The conversation with the runner, in lines of JSON. `protocol.rs` has the messages."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import json
import os
import queue
import sys
import threading
import traceback
from collections.abc import Coroutine, Iterator
from typing import Any, cast

from .timing import StandingLoop, Tracker

Message = dict[str, Any]

# The runner reads no event of more than 4 MiB.
SHOWN_OUTPUT_CHARS = 256 << 10
# Of the traceback that a result holds. The log has all of it.
TRACEBACK_LINES = 60
TRACEBACK_LINE_CHARS = 1000
# The log travels apart from the messages. This tells the runner that it has all of an order's.
END_OF_LOG = b"\0"


class MachineFault(Exception):
    """An order has failed, and the class is not to blame."""


class Channel:
    def __init__(self) -> None:
        # The class and its libraries get stderr for a stdout, and an empty stdin.
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        self._log = os.dup(2)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self._writing = threading.Lock()
        self._loop = cast(StandingLoop, asyncio.get_running_loop())
        self.tracker = Tracker(self._loop)
        self._releases: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._orders: asyncio.Queue[Message] = asyncio.Queue()
        self._is_cancelled = asyncio.Event()
        self._ids = itertools.count(1)
        # A class may call from threads and event loops of its own.
        self._calls: dict[int, concurrent.futures.Future[Message]] = {}

    def listen(self) -> None:
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in self._input:
            message = json.loads(line)
            if message["order"] == "go_on":
                self._releases.put(message)
            elif message["order"] != "answer":
                self._loop.call_soon_threadsafe(self._take_order, message)
            elif (call := self._calls.pop(message["id"], None)) and call.set_running_or_notify_cancel():
                self._loop.call_soon_threadsafe(self.tracker.correct, message["active_sec"])
                call.set_result(message)
        os._exit(0)

    def _take_order(self, order: Message) -> None:
        if order["order"] == "cancel":
            self._is_cancelled.set()
        elif order["order"] == "hold":
            # Blocking the loop is what keeps the class still.
            with self._loop.standing():
                release = self._releases.get()
            self.tracker.follow(release["time"])
        else:
            self._is_cancelled.clear()
            if order["order"] == "run":
                self.tracker.follow(order["time"])
            self._orders.put_nowait(order)

    async def next_order(self) -> Message:
        return await self._orders.get()

    def say(self, what: str, **fields: Any) -> None:
        line = json.dumps({"say": what, **fields}, ensure_ascii=False, default=str) + "\n"
        with self._writing:
            self._output.write(line.encode(errors="replace"))
            self._output.flush()

    def event(self, kind: str, /, **fields: Any) -> None:
        self.say("event", event={"type": kind, **fields})

    def tool_ended(self, tool: Message, output: str, exit_code: int | None = None) -> None:
        self.event("tool_ended", **tool, output=output[-SHOWN_OUTPUT_CHARS:], exit_code=exit_code)

    async def call(self, what: str, **fields: Any) -> Message:
        """Asks the runner to do something in the task's container."""
        number = next(self._ids)
        answered = self._calls[number] = concurrent.futures.Future()
        self.say("call", id=number, call={"do": what, **fields})
        try:
            answer = await asyncio.wrap_future(answered)
        except asyncio.CancelledError:
            self.say("abandon", id=number)
            raise
        if answer["error"] is not None:
            raise RuntimeError(answer["error"])
        return answer

    async def until_cancelled(self, work: Coroutine[Any, Any, None]) -> None:
        working = asyncio.create_task(work)
        cancelled = asyncio.create_task(self._is_cancelled.wait())
        await asyncio.wait([working, cancelled], return_when=asyncio.FIRST_COMPLETED)
        cancelled.cancel()
        working.cancel()
        await working

    @contextlib.contextmanager
    def carrying_out(self) -> Iterator[Message]:
        """Tells the runner how an order ended, with what is put into the outcome."""
        outcome: Message = {}
        try:
            yield outcome
        except asyncio.CancelledError:
            outcome["error"] = "it was stopped"
        except MachineFault as fault:
            self.say("fault", message=str(fault))
        except Exception as error:  # noqa: BLE001 - the class may raise anything
            whole = traceback.format_exc()
            os.write(self._log, whole.encode(errors="replace"))
            outcome["error"] = f"{type(error).__name__}: {error}"
            outcome["traceback"] = shortened(whole)
        with contextlib.suppress(ValueError):
            sys.stderr.flush()
        os.write(self._log, END_OF_LOG)
        self.say("done", **outcome)


def shortened(whole: str) -> str:
    first, *rest = whole.splitlines()
    return "\n".join(line[:TRACEBACK_LINE_CHARS] for line in [first, *rest[-TRACEBACK_LINES:]])
