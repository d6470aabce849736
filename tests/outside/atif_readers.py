"""Prints what Inspect Scout and Docent find in the trajectory that is named, as JSON."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from docent.sdk.integrations.harbor import convert_atif_file_to_agent_run
from inspect_scout.sources import atif


async def by_scout(path: Path) -> Any:
    return await anext(atif(path=path))


def count_calls(messages: list[Any]) -> int:
    return sum(len(getattr(message, "tool_calls", None) or []) for message in messages)


file = Path(sys.argv[1])
scout = asyncio.run(by_scout(file))
docent = convert_atif_file_to_agent_run(file).transcripts[0]
calls = [count_calls(reader.messages) for reader in (scout, docent)]
print(json.dumps({"tokens": scout.total_tokens, "tool_calls": calls}))
