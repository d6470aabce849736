"""Prints src/config/price_table.txt, from the prices that the installed LiteLLM quotes."""

import json
import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from importlib import metadata
from typing import Any

import litellm
from litellm.cost.shared.billed_usage import call_context, prices_for

PROVIDERS = [
    "anthropic",
    "azure",
    "azure_ai",
    "bedrock",
    "bedrock_mantle",
    "cerebras",
    "dashscope",
    "deepseek",
    "gemini",
    "groq",
    "minimax",
    "moonshot",
    "openai",
    "openrouter",
    "xai",
]
SERVICE_TIERS = ["flex", "priority", "ultrafast"]
# LiteLLM's xAI calculator takes no service tier, and neither does its DashScope one.
WITHOUT_SERVICE_TIERS = ["xai", "dashscope"]
REGIONS = {
    "eu": "regional_processing_uplift_multiplier_eu",
    "us": "regional_processing_uplift_multiplier_us",
    "fedramp": "fedramp_uplift_multiplier",
}
MONDAY = datetime(2024, 1, 1, tzinfo=UTC)
PEAK_HOUR = 2
HEADER = """\
# The prices of chat models, in US dollars per million tokens. tests/outside/price_table.py derives this file from
# LiteLLM's model_prices_and_context_window.json (MIT License, Copyright (c) 2023 Berri AI).
#
# The first line names the source and its date. Each other line has a price, a tab, and the models that have it.
# A price is [rates, tiers, multipliers]. A tier is [above_input_tokens, service_tier, hours_of_week, rates].
# Rates are [input, cached_input, output, cache_write, long_cache_write, reasoning, explicit_cached_input].\
"""

Row = dict[str, Any]


def chat_models() -> dict[str, Row]:
    """By `provider/model`. A key with its provider wins over a bare one, as in LiteLLM."""
    models: dict[str, Row] = {}
    for key, row in sorted(litellm.model_cost.items(), key=lambda item: item[0].count("/")):
        row = litellm.model_cost.get(row.get("alias_of"), row)
        provider = row.get("litellm_provider", "").removesuffix("_converse")
        is_priced = "input_cost_per_token" in row or "tiered_pricing" in row
        if provider in PROVIDERS and row.get("mode") in ("chat", "responses") and is_priced and " " not in key:
            models[f"{provider}/{key.removeprefix(provider + '/')}"] = row
    return dict(sorted(models.items()))


def short(number: float) -> float:
    rounded = float(f"{number:.12g}")
    return int(rounded) if rounded.is_integer() else rounded


def thresholds(row: Row) -> list[int]:
    named = {int(size) * 1000 for key in row for size in re.findall(r"_above_(\d+)k_tokens", key)}
    return sorted((named | {int(tier["range"][0]) for tier in row.get("tiered_pricing", [])}) - {0})


def price(provider: str, row: Row) -> list[Any]:
    prices = prices_for(row, provider)

    def rates(tokens: int, service_tier: str | None = None, hour: int = PEAK_HOUR) -> list[float]:
        quote = prices.quote(tokens, call_context(service_tier, None, None, MONDAY + timedelta(hours=hour)))
        long_write = (
            quote.cache_write_12h if "cache_creation_input_token_cost_above_12hr" in row else quote.cache_write_1h
        )
        always = [quote.input, quote.cache_read, quote.output, quote.cache_write, long_write]
        others = [quote.reasoning, quote.explicit_cache_read]
        return [short(rate * 1e6) for rate in always + ([] if others == [quote.output, quote.cache_read] else others)]

    # Some providers charge the higher price from the threshold on.
    starts = [size - (rates(size) != rates(size - 1)) for size in thresholds(row)]
    starts = [0] + [
        start for start in starts if any(rates(start + 1, it) != rates(start, it) for it in [None, *SERVICE_TIERS])
    ]
    tiers: list[Any] = [[start, None, [], rates(start + 1)] for start in starts[1:]]
    for service_tier in [] if provider in WITHOUT_SERVICE_TIERS else SERVICE_TIERS:
        if any(rates(start + 1, service_tier) != rates(start + 1) for start in starts):
            tiers += [[start, service_tier, [], rates(start + 1, service_tier)] for start in starts]
    if "off_peak_pricing" in row:
        cheap = [hour for hour in range(7 * 24) if rates(1, hour=hour) != rates(1)]
        begins = [hour for hour in cheap if hour - 1 not in cheap]
        ends = [hour + 1 for hour in cheap if hour + 1 not in cheap]
        hours = list(zip(begins, ends, strict=True))
        tiers += [[start, None, hours, rates(start + 1, hour=cheap[0])] for start in starts]
    multipliers = {region: row[key] for region, key in REGIONS.items() if key in row}
    multipliers |= {name: it for name, it in row.get("provider_specific_entry", {}).items() if name in ("us", "fast")}
    return [rates(1), tiers, {name: short(it) for name, it in sorted(multipliers.items())}]


def source() -> str:
    """The date is that on which the release was built."""
    package = metadata.distribution("litellm")
    bill_of_materials = next(file for file in package.files or [] if file.name.endswith(".cyclonedx.json"))
    return f"LiteLLM {package.version} of {json.loads(bill_of_materials.read_text())['metadata']['timestamp'][:10]}"


if __name__ == "__main__":
    names_by_price = defaultdict(list)
    for name, row in chat_models().items():
        names_by_price[json.dumps(price(name.split("/")[0], row), separators=(",", ":"))].append(name)
    print(HEADER)
    print(source())
    for text, names in names_by_price.items():
        print(f"{text}\t{' '.join(names)}")
