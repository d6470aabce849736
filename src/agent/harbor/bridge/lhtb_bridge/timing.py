"""The agent's time as a class sees it under timed gradings."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# LHTB's name for the end of a run that hands the work in.
CLAIM = "confirmed_task_complete"


class StandingLoop(asyncio.SelectorEventLoop):
    """Its time stands during a grading, so that none of the class's sleeps and timeouts runs out meanwhile."""

    _stood_sec = 0.0

    def time(self) -> float:
        return time.monotonic() - self._stood_sec

    @contextlib.contextmanager
    def standing(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._stood_sec += time.monotonic() - began


@dataclass
class TrackerConfig:
    interval_sec: float = math.inf
    active_budget_sec: float = math.inf


class Tracker:
    """What LHTB's Harbor passes to `set_process_reward_tracker`. It knows nothing of rewards."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.config = TrackerConfig()
        self.completed_checkpoints = 0
        self._loop = loop
        self._reading = 0.0
        # Absent while the clock does not run.
        self._read_at: float | None = None
        self._note: str | None = None
        self._has_note = asyncio.Event()

    @property
    def active_sec(self) -> float:
        return self._reading + (0.0 if self._read_at is None else self._loop.time() - self._read_at)

    @property
    def remaining_sec(self) -> float:
        return max(0.0, self.config.active_budget_sec - self.active_sec)

    def configure(self, timing: dict[str, Any]) -> None:
        self.config = TrackerConfig(timing["interval_sec"], timing["budget_sec"] or math.inf)

    def follow(self, facts: dict[str, Any]) -> None:
        """Takes the runner's word on where the time stands. The clock runs from here."""
        self.config.active_budget_sec = facts["budget_sec"] or math.inf
        self.completed_checkpoints = facts["completed_checkpoints"]
        self._reading = facts["active_sec"]
        self._read_at = self._loop.time()
        self._note = facts["note"]
        if self._note:
            self._has_note.set()
        else:
            self._has_note.clear()

    def correct(self, active_sec: float) -> None:
        """The runner's clock also stands while it backs off or takes a checkpoint."""
        if self._read_at is not None:
            self._reading = active_sec
            self._read_at = self._loop.time()

    def stop(self) -> None:
        self._reading = self.active_sec
        self._read_at = None

    def take_note(self) -> str | None:
        note = self._note
        self._note = None
        self._has_note.clear()
        return note

    async def await_note(self) -> None:
        await self._has_note.wait()

    def is_near_boundary(self) -> bool:
        """Whether a class that returns now has stopped for a timed grading, by its own reckoning."""
        boundary = min((self.completed_checkpoints + 1) * self.config.interval_sec, self.config.active_budget_sec)
        return self._has_note.is_set() or boundary - self.active_sec < min(2.0, self.config.interval_sec / 10)

    @property
    def grace_sec(self) -> float:
        """For such a class to return after the grading, before it is cancelled."""
        return min(10.0, self.config.interval_sec / 10)
