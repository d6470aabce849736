"""Classes that call no model, and try what the bridge offers."""

import asyncio
import os
import time
from pathlib import Path
from typing import Any

from environment import Plain
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext


class Calls(Plain):
    def __init__(
        self, logs_dir: Path, model_name: None, extra_env: dict[str, str], count: int, notes_path: str
    ) -> None:
        super().__init__(logs_dir, model_name, extra_env=extra_env)
        self.given = (count, Path(notes_path).read_text())

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        import cowsay

        async def output(code: str) -> str:
            return str((await environment.exec(code)).stdout or "")

        print("Printing does not disturb the bridge.", cowsay.__name__)
        assert self.given == (3, "notes"), self.given
        result = await environment.exec("echo $PWD $A $B $(id -u); echo e >&2; exit 7", "/tmp", {"B": "b"}, None, 1234)
        assert (result.stdout, result.return_code) == ("/tmp ${a} b 1234\ne\n", 7), result
        assert await output(r"printf 'a\xffb'") == "a\ufffdb"
        assert len(await output("head -c 9000000 /dev/zero | tr '\\0' x")) == 9_000_000
        assert (await environment.exec("true", cwd="/absent")).return_code == 126
        await asyncio.gather(output("until [ -e met ]; do sleep .1; done"), output("touch met"))

        timed_out = environment.exec("sleep 3; touch late", timeout_sec=1)
        given_up = asyncio.wait_for(environment.exec("sleep 3; touch late"), 1)
        absent = environment.download_file("/absent", "absent")
        errors = await asyncio.gather(timed_out, given_up, absent, return_exceptions=True)
        assert [type(error) for error in errors] == [RuntimeError, TimeoutError, RuntimeError], errors
        assert await output("sleep 4; ls") == "met\n"

        Path("up/in").mkdir(parents=True)
        Path("up/in/it's é").write_bytes(bytes(range(256)))
        await environment.upload_dir("up", "/new/folder")
        await environment.upload_file("up/in/it's é", "/tmp")
        await environment.download_dir("/new", self.logs_dir / "down")
        await environment.download_file("/tmp/it's é", "back")
        copies = [self.logs_dir / "down/folder/in/it's é", Path("back")]
        assert all(copy.read_bytes() == bytes(range(256)) for copy in copies)
        assert await environment.is_dir("/new") and not await environment.is_dir("/absent")
        await output("touch done")


class Deaf(Plain):
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        await environment.exec(
            "(set -m; while :; do echo $SECONDS > next; mv next last; sleep .2; done &> /dev/null &)"
        )
        time.sleep(3000)  # noqa: ASYNC251 - it must not hear the cancel


class Raises(Plain):
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        await environment.exec("touch done")
        raise KeyError("a slip of the class's")


class Exits(Plain):
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        await environment.exec("touch done")
        os._exit(5)


class Tracked(Plain):
    """Adds one line for each interval, as a class written for LHTB's Harbor would work."""

    def set_process_reward_tracker(self, tracker: Any) -> None:
        self.tracker = tracker

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        self.environment = environment
        await self.work()

    async def resume_after_verifier_rejection(self, user_prompt: str, context: AgentContext) -> None:
        assert user_prompt.startswith("Time check"), user_prompt
        assert -2 < self.tracker.active_sec - 6 * self.tracker.completed_checkpoints < 6, self.tracker.active_sec
        assert abs(self.tracker.active_sec + self.tracker.remaining_sec - 18) < 0.1, self.tracker.remaining_sec
        await self.work()

    async def work(self) -> None:
        await self.environment.exec("echo >> ticks")
        boundary = (self.tracker.completed_checkpoints + 1) * self.tracker.config.interval_sec
        await asyncio.sleep(boundary - self.tracker.active_sec)
