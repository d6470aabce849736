"""A class that times its commands, and then waits while the same are timed without it."""

import json
import time

from harbor.agents.nop import NopAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext


class Timed(NopAgent):
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        seconds = []
        for _ in range(200):
            start = time.perf_counter()
            await environment.exec("true")
            seconds.append(time.perf_counter() - start)
        (self.logs_dir / "seconds.json").write_text(json.dumps(seconds))
        await environment.exec("touch /tmp/waiting; until [ -e /tmp/go ]; do sleep 2; done")
