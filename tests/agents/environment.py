"""Classes that try what Harbor gives a class besides commands and transfers."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

GATE = "touch /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.2; done"


class Plain(BaseAgent):
    @staticmethod
    def name() -> str:
        return "plain"

    def version(self) -> str:
        return "1"

    async def setup(self, environment: BaseEnvironment) -> None:
        pass

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        await environment.exec("touch done")


class Looks(Plain):
    capabilities = AgentCapabilities(skills=True, mcp_servers=True, mcp_http_headers=True)
    checked: Any = None

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None, env: dict[str, str] | None = None) -> None:
        cls.checked = (kwargs, env)

    def __init__(self, logs_dir: Path, logger: logging.Logger, **options: Any) -> None:
        super().__init__(logs_dir, logger=logger, **options)

    async def setup(self, environment: BaseEnvironment) -> None:
        assert environment.network_policy.network_mode == "public"
        self.logger.debug("noted in the set-up")

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        self.logger.debug("noted in the run")
        self.look_at_settings(environment)
        await self.look_at_logs(environment)
        await self.look_at_sidecar(environment)
        (self.logs_dir / "last").write_text(str(self.context_id))

    def look_at_settings(self, environment: BaseEnvironment) -> None:
        assert self.checked == ({"depth": 3}, {"A": "a"}), self.checked
        assert self.model_name is None and self.context_id == environment.context_id
        config = environment.task_env_config
        seen = (config.cpus, config.memory_mb, config.env, config.healthcheck.retries, config.skills_dir)
        assert seen == (1, 700, {"OF_TASK": "t"}, 5, "/skills"), seen
        assert environment.type() == "docker" and environment.network_policy.network_mode == "no-network"
        assert list(self.mcp_header_env.env.values()) == ["Bearer 5e1f0c9b77d2a4c3"]

    async def look_at_logs(self, environment: BaseEnvironment) -> None:
        mine = self.logs_dir / "it's é/mine"
        mine.parent.mkdir()
        for text in ["one", "two"]:
            mine.write_text(text)
            assert (await environment.exec("cat /logs/agent/*/mine; cd /logs/agent/it*; echo + >> mine")).stdout == text
            assert mine.read_text() == f"{text}+\n"
        await environment.exec("cd /logs/agent; head -c 3000000 /dev/zero > large; ln -s /bridge link; rm -r it*")
        assert [(path.name, path.stat().st_size) for path in self.logs_dir.iterdir()] == [("large", 3_000_000)]
        (self.logs_dir / "large").unlink()
        assert (await environment.exec("ls /logs/agent")).stdout == "link\n"

        # Neither a command's start nor its end comes between these two.
        talk = "cd /logs/agent; touch asked; until [ -e answered ]; do sleep .1; done"
        talking = asyncio.create_task(environment.exec(talk))
        while not (self.logs_dir / "asked").exists():
            await asyncio.sleep(0.1)
        (self.logs_dir / "answered").touch()
        await talking

        # A careless model ends every process, or removes the folder.
        with contextlib.suppress(RuntimeError):
            await environment.exec("kill -KILL $(grep -la warden /proc/[0-9]*/cmdline | cut -d/ -f3)", user="root")
        await environment.exec("rm -rf /logs/agent", user="root")
        (self.logs_dir / "again").write_text("again")
        assert (await environment.exec("cat /logs/agent/again")).stdout == "again"

    async def look_at_sidecar(self, environment: BaseEnvironment) -> None:
        code = "echo $SIDE $A $B $PWD $(id -u) | tee /tmp/seen; exit 3"
        result = await environment.service_exec(code, service="side", cwd="/etc", env={"B": "b"})
        assert (result.stdout, result.return_code) == ("s b /etc 0\n", 3), result
        meeting = ["until [ -e /tmp/met ]; do sleep .1; done", "touch /tmp/met"]
        results = await asyncio.gather(*(environment.service_exec(code, service="side") for code in meeting))
        assert [result.return_code for result in results] == [0, 0], results
        await environment.service_download_file("/tmp/seen", "seen", service="side")
        assert Path("seen").read_text() == "s b /etc 0\n"
        assert (await environment.service_exec("true", service="absent")).return_code != 0
        assert (await environment.service_exec("echo $A $(id -u)", service="main")).stdout == "a 4321\n"


class HasServers(Plain):
    capabilities = AgentCapabilities(mcp_servers=True)


class Unready(Plain):
    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None, env: dict[str, str] | None = None) -> None:
        raise ValueError("it lacks a licence")


class SlowToSetUp(Plain):
    DEFAULT_SETUP_TIMEOUT_SEC = 1

    async def setup(self, environment: BaseEnvironment) -> None:
        print("beginning to install")
        await asyncio.sleep(4)


def slip() -> None:
    raise KeyError("a slip")


class SlipsInSetUp(Plain):
    async def setup(self, environment: BaseEnvironment) -> None:
        (self.logs_dir / "install.txt").write_text("so far")
        slip()


class SlipsInRun(Plain):
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        await environment.exec("touch done")
        slip()


class Crashes(Plain):
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        await environment.exec("touch done")
        os.abort()


class Waits(Plain):
    """Like some libraries, it would end politely on a signal."""

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, sys.exit, 1)
        await environment.exec(GATE)
        gateway = os.environ["OPENAI_BASE_URL"].split("/")[2].split(":")
        await asyncio.open_connection(gateway[0], gateway[1])
        await environment.exec("touch done")


class Remembers(Plain):
    """It keeps its conversation in itself."""

    capabilities = AgentCapabilities(resume=True)

    def keep(self, command: str) -> None:
        self.command = command

    def recall(self) -> str:
        return self.command

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        import litellm

        await litellm.acompletion(self.model_name, [{"role": "user", "content": instruction}])
        self.keep(f"{GATE}; echo >> work")
        await environment.exec(self.recall())

    async def resume(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        await environment.exec(self.recall())


class Shrugs(Plain):
    """It takes a failed request for the end of its work."""

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        import litellm

        await environment.exec("true")
        with contextlib.suppress(Exception):
            await litellm.acompletion(self.model_name, [{"role": "user", "content": instruction}], max_retries=0)
            await environment.exec("touch done")


class Writes(Remembers):
    """It keeps it in `logs_dir`, under the names that the runner gives its record."""

    async def setup(self, environment: BaseEnvironment) -> None:
        self.keep("")

    def keep(self, command: str) -> None:
        (self.logs_dir / "trajectory.json").write_text(command[:9])
        (self.logs_dir / "context.json").write_text(command[9:])

    def recall(self) -> str:
        return "".join((self.logs_dir / name).read_text() for name in ["trajectory.json", "context.json"])
