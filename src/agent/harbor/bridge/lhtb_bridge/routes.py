"""The name by which a class asks for the arm's model. LiteLLM shapes each request by the route at its start."""

import os
from dataclasses import dataclass

# On these LiteLLM posts Chat Completions to the address that it is given, with the rest of the name as the model.
CHAT_ROUTES = (
    "cerebras/",
    "dashscope/",
    "deepinfra/",
    "deepseek/",
    "fireworks_ai/accounts/",
    "groq/",
    "hosted_vllm/",
    "litellm_proxy/",
    "lm_studio/",
    "minimax/",
    "mistral/",
    "moonshot/",
    "nebius/",
    "novita/",
    "nvidia_nim/",
    "openrouter/",
    "perplexity/",
    "sambanova/",
    "together_ai/",
    "vercel_ai_gateway/",
    "xai/",
    "zai/",
)
# Where LiteLLM or Harbor looks, beside the variables that are named after the route.
OTHER_ADDRESS_VARIABLES = {"fireworks_ai": ["FIREWORKS_API_BASE"], "mistral": ["MISTRAL_AZURE_API_BASE"]}
OTHER_KEY_VARIABLES = {"fireworks_ai": ["FIREWORKS_API_KEY"], "together_ai": ["TOGETHER_API_KEY"]}


@dataclass(frozen=True)
class Model:
    # As the user wrote it, and as requests must call it.
    given: str
    requested: str
    api_format: str
    # Whether the user has named that format. Harbor then takes its plain route too.
    is_format_named: bool

    @property
    def on_plain_route(self) -> str:
        return f"{'anthropic' if self.api_format == 'anthropic_messages' else 'openai'}/{self.requested}"

    @property
    def has_own_route(self) -> bool:
        """Whether the given name leads to requests that the gateway passes on."""
        is_chat = self.api_format == "openai_chat_completions" and not self.is_format_named
        return is_chat and self.given.startswith(CHAT_ROUTES) and self.given.partition("/")[2] == self.requested

    def variables_of_route(self) -> dict[str, str]:
        """They lead the given name's route to the gateway."""
        route = self.given.partition("/")[0]
        addresses = [f"{route.upper()}_API_BASE", f"{route.upper()}_BASE_URL", *OTHER_ADDRESS_VARIABLES.get(route, [])]
        # mini-swe-agent's class wants its own variable on a route that Harbor does not know.
        keys = [f"{route.upper()}_API_KEY", "MSWEA_API_KEY", *OTHER_KEY_VARIABLES.get(route, [])]
        gateway = dict.fromkeys(addresses, os.environ["OPENAI_BASE_URL"])
        return gateway | dict.fromkeys(keys, os.environ["OPENAI_API_KEY"])
