"""Chooses the driver for a class."""

from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.factory import AgentFactory
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.models.trial.config import AgentConfig

from .channel import Channel, Message
from .driver import Driver


class InstalledDriver(Driver):
    """For a class that starts a program in the task's container, which then calls the model itself."""

    kept_output_bytes = 1 << 20
    execs_are_commands = False
    calls_from_container = True

    def can_take_route(self, agent_class: type[BaseAgent], model_name: str) -> bool:
        # Any other program would look for the route's own provider, and not for the gateway.
        return bool(agent_class.capabilities.base_url)

    async def set_up(self, order: Message) -> None:
        if order["again"]:
            # What it installed is among the container's files.
            self.agent._skip_install = True
        await super().set_up(order)


class ClaudeCodeDriver(InstalledDriver):
    agent: Any

    def __init__(self, agent_class: type[BaseAgent], order: Message, channel: Channel) -> None:
        super().__init__(agent_class, order, channel)
        if note_hook := order["trial"]["note_hook"]:
            settings = self.agent._base_settings
            hook = {"type": "command", "command": note_hook}
            settings.setdefault("hooks", {}).setdefault("PostToolUse", []).append({"hooks": [hook]})
            # Only with this does the class pass its settings on.
            self.agent._config = settings

    def arguments(self, agent_class: type[BaseAgent]) -> dict[str, Any]:
        arguments = super().arguments(agent_class)
        # A wake that it has scheduled would keep it alive after its result.
        tools = [arguments.get("disallowed_tools"), "ScheduleWakeup"]
        return {**arguments, "disallowed_tools": ",".join(tool for tool in tools if tool)}


def driver_for(order: Message, channel: Channel) -> Driver:
    agent_class = AgentFactory.get_agent_class_from_config(AgentConfig(**order["class"]))
    if not (isinstance(agent_class, type) and issubclass(agent_class, BaseAgent)):
        raise TypeError(f"{order['class']['import_path']} is not a subclass of Harbor's BaseAgent")
    # By name, because importing Terminus-2 takes seconds.
    ancestors = {ancestor.__name__ for ancestor in agent_class.__mro__ if ancestor.__module__.startswith("harbor.")}
    if "Terminus2" in ancestors:
        from .terminus import TerminusDriver

        return TerminusDriver(agent_class, order, channel)
    if "ClaudeCode" in ancestors:
        return ClaudeCodeDriver(agent_class, order, channel)
    driver = InstalledDriver if issubclass(agent_class, BaseInstalledAgent) else Driver
    return driver(agent_class, order, channel)
