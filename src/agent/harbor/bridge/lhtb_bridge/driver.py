"""Makes, sets up and runs any agent class, as Harbor's own trial would."""

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import MCPServerConfig

from .channel import Channel, Message
from .environment import LOGS, TaskEnvironment

AGENT_LOGS = LOGS / "agent"


class Driver:
    kept_output_bytes = 64 << 20
    # Whether the class runs the model's commands itself, one by one.
    execs_are_commands = True

    def __init__(self, agent_class: type[BaseAgent], order: Message, channel: Channel) -> None:
        self.channel = channel
        self.order = order
        self.environment = TaskEnvironment(channel, order["trial"], self.kept_output_bytes)
        AGENT_LOGS.mkdir(parents=True, exist_ok=True)
        self.agent = agent_class(**self.arguments(agent_class))
        self.agent.session_id = f"{order['trial']['name']}__agent"

    def arguments(self, agent_class: type[BaseAgent]) -> dict[str, Any]:
        order, trial = self.order, self.order["trial"]
        arguments = {"logs_dir": AGENT_LOGS, "model_name": order["model"], "extra_env": order["env"]}
        if trial["mcp_servers"]:
            arguments["mcp_servers"] = [MCPServerConfig.model_validate(server) for server in trial["mcp_servers"]]
        if trial["skills_dir"]:
            arguments["skills_dir"] = trial["skills_dir"]
        # The model's name says which of the other two formats is meant.
        if order["api_format"] == "openai_responses" and agent_class.MODEL_CONNECTION is not None:
            arguments["model_api_format"] = order["api_format"]
        # They run at the provider, and the gateway refuses them.
        if agent_class.capabilities.native_web_tools:
            arguments["disable_web_search"] = True
        return {**arguments, **order["kwargs"]}

    def about(self) -> Message:
        return {
            "name": self.agent.name(),
            "version": self.agent.version(),
            "resumes": self.agent.capabilities.resume,
            "is_installed": isinstance(self.agent, BaseInstalledAgent),
        }

    @contextlib.contextmanager
    def acting_as(self, user: str | None) -> Iterator[None]:
        with self.environment.with_default_user(user), self.environment.scoped_exec_env(self.agent.extra_env):
            yield

    async def set_up(self, order: Message) -> None:
        with self.acting_as(order["user"]):
            await self.agent.setup(environment=self.environment)

    async def run(self, order: Message) -> None:
        context = AgentContext()
        # The runner has those of the run before.
        for stale in AGENT_LOGS.glob("trajectory*.json"):
            stale.unlink()
        self.channel.event("thread", id=order["thread"])
        self.environment.shows_commands = self.execs_are_commands
        try:
            with self.acting_as(order["user"]):
                await self.work(order, context)
        finally:
            self.environment.shows_commands = False
            try:
                await self.write_record(context)
            except Exception:  # noqa: BLE001 - a record that cannot be written must not fail the work
                traceback.print_exc()

    async def work(self, order: Message, context: AgentContext) -> None:
        run = self.agent.resume if order["goes_on"] else self.agent.run
        await run(instruction=order["prompt"], environment=self.environment, context=context)

    async def write_record(self, context: AgentContext) -> None:
        """Leaves the class's own account of the wake among its logs."""
        if context.is_empty() and type(self.agent).populate_context_post_run is not BaseAgent.populate_context_post_run:
            await self.environment.download_dir(str(AGENT_LOGS), AGENT_LOGS)
            self.agent.populate_context_post_run(context)
        (AGENT_LOGS / "context.json").write_text(context.model_dump_json())
