"""Prints seeded requests for each chat model, as lines of requests.jsonl, with what LiteLLM says that they cost."""

import json
import random
from datetime import timedelta
from typing import Any

import litellm
from litellm._internal_context import pinned_billing_time
from litellm.types.utils import ModelResponse, Usage
from price_table import MONDAY, chat_models, thresholds

HOSTS = {None: "api.openai.com", "eu": "eu.api.openai.com", "fedramp": "gov.api.openai.com"}
dice = random.Random(22)


def request(name: str, row: dict[str, Any], size: int, service_tier: str) -> tuple[dict[str, Any], float]:
    provider = name.split("/")[0]
    cached, short, long = (dice.randrange(size // 4) for _ in range(3))
    output = dice.randrange(1, 30_000)
    reasoning = dice.randrange(output)
    at = MONDAY + timedelta(minutes=dice.randrange(7 * 24 * 60))
    residency = dice.choice(list(HOSTS)) if provider == "openai" else None
    speed = dice.choice([None, "fast"]) if provider == "anthropic" else None
    region = dice.choice([None, "global", "us"]) if provider in ("anthropic", "bedrock") else None
    is_explicit = provider == "dashscope" and dice.random() < 0.5
    lifetime = "12h" if "cache_creation_input_token_cost_above_12hr" in row else "1h"
    usage = Usage(
        prompt_tokens=size,
        completion_tokens=output,
        total_tokens=size + output,
        prompt_tokens_details={
            "cached_tokens": cached,
            "cache_creation_tokens": short + long,
            "cache_creation_token_details": {
                "ephemeral_5m_input_tokens": short,
                f"ephemeral_{lifetime}_input_tokens": long,
            },
            **({"cache_type": "ephemeral"} if is_explicit else {}),
        },
        completion_tokens_details={"reasoning_tokens": reasoning},
        speed=speed,
        inference_geo=region,
    )
    with pinned_billing_time(at):
        usd = litellm.completion_cost(
            ModelResponse(model=name, usage=usage),
            model=name,
            custom_llm_provider=provider,
            service_tier=service_tier,
            data_residency=residency,
        )
    line = {
        "at": at.isoformat(),
        "host": HOSTS[residency] if provider == "openai" else "proxy.example",
        "usage": {
            "input_tokens": size,
            "cached_tokens": cached,
            "cache_write_tokens": short + long,
            "output_tokens": output,
            "reasoning_tokens": reasoning,
        },
        "long_cache_write_tokens": long,
        "explicit_cache": is_explicit,
        "service_tier": service_tier,
        "speed": speed,
        "region": region,
    }
    return line, usd


def model(name: str, row: dict[str, Any]) -> dict[str, Any]:
    """A request of each service tier, at some size and on both sides of each threshold."""
    sizes = [dice.randrange(100, 1_000_000)] + [size + step for size in thresholds(row) for step in (0, 1)]
    service_tiers = ["default", "flex", dice.choice(["priority", "fast"]), "ultrafast"]
    requests = [request(name, row, size, service_tier) for size in sizes for service_tier in service_tiers]
    return {"name": name, "requests": [line for line, _ in requests], "usd": sum(usd for _, usd in requests)}


print(json.dumps([model(name, row) for name, row in chat_models().items()]))
