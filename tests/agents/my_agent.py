import litellm
from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext


class MyAgent(BaseAgent):
    @staticmethod
    def name() -> str:
        return "my-agent"

    def version(self) -> str:
        return "1"

    async def setup(self, environment: BaseEnvironment) -> None:
        pass

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        chat = [{"role": "user", "content": f"{instruction}\nAnswer with shell code alone, or with DONE."}]
        while (code := (await litellm.acompletion(self.model_name, chat)).choices[0].message.content) != "DONE":
            result = await environment.exec(code)
            chat += [{"role": "assistant", "content": code}, {"role": "user", "content": result.stdout or "(empty)"}]
