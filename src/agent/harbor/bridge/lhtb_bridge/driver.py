"""Makes, sets up and runs any agent class, as Harbor's own trial would."""

import asyncio
import contextlib
import inspect
import logging
import os
import socket
import tempfile
import traceback
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harbor.agents.base import BaseAgent
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import MCPServerConfig
from harbor.utils.env import has_literal_header_credential
from harbor.utils.logger import logger

from .channel import Channel, MachineFault, Message
from .environment import LOGS, TaskEnvironment
from .routes import Model
from .timing import CLAIM

AGENT_LOGS = LOGS / "agent"
# Outside `logs_dir`, which is the class's own.
CONTEXT_FILE = LOGS / "context.json"
CONNECT_TIMEOUT_SEC = 5
# The method with which LHTB's Harbor has a class go on in its conversation.
HOOK = "resume_after_verifier_rejection"

log_handler = logging.StreamHandler()
log_handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
logger.addHandler(log_handler)


class Driver:
    kept_output_bytes = 64 << 20
    # Whether the class runs the model's commands itself, one by one.
    execs_are_commands = True
    # Whether a program in the task's container asks the model.
    calls_from_container = False

    def __init__(self, agent_class: type[BaseAgent], order: Message, channel: Channel) -> None:
        self.channel = channel
        self.order = order
        self.gateway = urlsplit(order["variables"]["OPENAI_BASE_URL"])
        self.model = Model(**order["model"]) if order["model"] else None
        self.model_name = self.model.on_plain_route if self.model else None
        of_route = {}
        if self.model and self.model.has_own_route and self.can_take_route(agent_class, self.model.given):
            self.model_name = self.model.given
            of_route = self.model.variables_of_route()
        os.environ.update(of_route)
        # The arm's own address or key for that route would lead past the gateway.
        self.extra_env = {name: of_route.get(name, value) for name, value in order["env"].items()}
        self.mcp_servers = [mcp_server(*numbered) for numbered in enumerate(order["trial"]["mcp_servers"])]
        of_commands = of_route if self.calls_from_container else {}
        self.environment = TaskEnvironment(
            channel, order["trial"], self.mcp_servers, of_commands, self.kept_output_bytes
        )
        AGENT_LOGS.mkdir(parents=True, exist_ok=True)
        agent_class.preflight(kwargs=dict(order["kwargs"]), env=self.extra_env)
        self.agent = agent_class(**self.arguments(agent_class))
        self.agent.session_id = f"{order['trial']['name']}__agent"
        self.agent.context_id = self.environment.context_id
        self.timing = order["trial"]["timing"]
        self.news_file = order["trial"]["news_file"]
        self.last_news = ""
        if self.timing:
            channel.tracker.configure(self.timing)
            if hasattr(self.agent, "set_process_reward_tracker"):
                self.agent.set_process_reward_tracker(channel.tracker)

    def can_take_route(self, agent_class: type[BaseAgent], model_name: str) -> bool:
        return True

    def arguments(self, agent_class: type[BaseAgent]) -> dict[str, Any]:
        arguments: dict[str, Any] = {"logs_dir": AGENT_LOGS, "model_name": self.model_name, "extra_env": self.extra_env}
        # `BaseAgent` takes the same one by default.
        if "logger" in inspect.signature(agent_class).parameters:
            arguments["logger"] = logger
        if self.mcp_servers:
            arguments["mcp_servers"] = self.mcp_servers
        if skills_dir := self.environment.task_env_config.skills_dir:
            arguments["skills_dir"] = skills_dir
        # The model's name says which of the other two formats is meant.
        if self.model and self.model.api_format == "openai_responses" and agent_class.MODEL_CONNECTION is not None:
            arguments["model_api_format"] = self.model.api_format
        # They run at the provider, and the gateway refuses them.
        if agent_class.capabilities.native_web_tools:
            arguments["disable_web_search"] = True
        return {**arguments, **self.order["kwargs"]}

    def about(self) -> Message:
        capabilities = self.agent.capabilities
        is_users = not type(self.agent).__module__.startswith("harbor.")
        return {
            "name": self.agent.name(),
            "version": self.agent.version(),
            "resumes": capabilities.resume or hasattr(self.agent, HOOK),
            "may_forget": is_users,
            "is_installed": isinstance(self.agent, BaseInstalledAgent),
            "is_users": is_users,
            "profile": {
                "uses_skills": capabilities.skills,
                "uses_mcp_servers": capabilities.mcp_servers,
                "sends_mcp_headers": capabilities.mcp_http_headers,
                "setup_timeout_sec": self.agent.DEFAULT_SETUP_TIMEOUT_SEC,
            },
        }

    @contextlib.contextmanager
    def acting_on(self, order: Message) -> Iterator[None]:
        environment = self.environment
        environment.note_network(order["network"])
        with environment.with_default_user(order["user"]), environment.scoped_exec_env(self.agent.extra_env):
            yield

    async def set_up(self, order: Message) -> None:
        with self.acting_on(order):
            await self.agent.setup(environment=self.environment)

    async def run(self, order: Message) -> None:
        context = AgentContext()
        CONTEXT_FILE.unlink(missing_ok=True)
        self.channel.event("thread", id=order["thread"], after=order["after"])
        await self.environment.share_logs()
        self.environment.shows_commands = self.execs_are_commands
        try:
            with self.acting_on(order):
                await self.work(order, context)
        except Exception:
            self.require_gateway()
            raise
        finally:
            self.channel.tracker.stop()
            self.environment.shows_commands = False
            try:
                await self.write_record(context)
            except Exception:  # noqa: BLE001 - a record that cannot be written must not fail the work
                traceback.print_exc()

    async def work(self, order: Message, context: AgentContext) -> None:
        if order["goes_on"]:
            work = self.go_on(order["prompt"], context)
        else:
            work = self.agent.run(instruction=order["prompt"], environment=self.environment, context=context)
        if not self.is_stopped_at_boundaries():
            await work
            return
        # A run that begins now has the tracker for that.
        self.channel.tracker.take_note()
        while note := await self.until_boundary(work, context):
            work = self.go_on(note, context)

    async def go_on(self, prompt: str, context: AgentContext) -> None:
        if hasattr(self.agent, HOOK):
            await getattr(self.agent, HOOK)(user_prompt=prompt, context=context)
        else:
            await self.agent.resume(instruction=prompt, environment=self.environment, context=context)

    def is_stopped_at_boundaries(self) -> bool:
        """Stopping an installed program would end its commands, so only its own class can ask for that."""
        can_resume = self.agent.capabilities.resume and not self.calls_from_container
        return self.timing is not None and (hasattr(self.agent, HOOK) or can_resume)

    async def until_boundary(self, work: Coroutine[Any, Any, None], context: AgentContext) -> str | None:
        """Returns the word on the time, or nothing if the class has handed its work in."""
        tracker = self.channel.tracker
        (context.metadata or {}).pop("termination_reason", None)
        working = asyncio.create_task(work)
        graded = asyncio.create_task(tracker.await_note())
        try:
            await asyncio.wait([working, graded], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([working], timeout=tracker.grace_sec)
            if not working.done():
                return tracker.take_note()
            working.result()
            is_claim = (context.metadata or {}).get("termination_reason") == CLAIM
            if is_claim or not hasattr(self.agent, "set_process_reward_tracker") or not tracker.is_near_boundary():
                return None
            await graded
            return tracker.take_note()
        finally:
            graded.cancel()
            working.cancel()
            await asyncio.wait([working])

    async def take_news(self) -> str | None:
        """What the runner has said of the samples since the last call."""
        if not self.news_file:
            return None
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(RuntimeError, OSError):
            copy = Path(folder, "news")
            await self.environment.download_file(self.news_file, copy)
            if (news := copy.read_text(errors="replace").strip()) != self.last_news:
                self.last_news = news
                return news
        return None

    def require_gateway(self) -> None:
        """The gateway knows nothing of a request that never reached it."""
        try:
            socket.create_connection((self.gateway.hostname, self.gateway.port or 80), CONNECT_TIMEOUT_SEC).close()
        except OSError as error:
            raise MachineFault(f"the bridge cannot reach the gateway: {error}") from error

    async def write_record(self, context: AgentContext) -> None:
        """Leaves the class's own account of the wake for the runner."""
        if context.is_empty() and type(self.agent).populate_context_post_run is not BaseAgent.populate_context_post_run:
            await self.environment.share_logs()
            self.agent.populate_context_post_run(context)
        CONTEXT_FILE.write_text(context.model_dump_json())


def mcp_server(number: int, server: Message) -> MCPServerConfig:
    """The runner has filled in the headers, but Harbor takes a credential only from a variable."""
    headers = dict(server.get("headers", {}))
    for index, (name, value) in enumerate(headers.items()):
        if has_literal_header_credential(name, value):
            variable = f"MCP_SERVER_{number}_HEADER_{index}"
            os.environ[variable] = value
            headers[name] = f"${{{variable}}}"
    return MCPServerConfig.model_validate({**server, "headers": headers})
