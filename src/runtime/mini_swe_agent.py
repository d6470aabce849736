#!/opt/lhtb/harbor/bin/python3 -I
"""Starts mini-swe-agent on Harbor's Python, which a task's PYTHONHOME and PYTHONPATH do not reach."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

sys.path.append("/opt/lhtb/mini-swe-agent/lib/python3.12/site-packages")
# Without these LiteLLM fetches its tables, and mini-swe-agent needs a home folder that it can write to.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
os.environ.setdefault("MSWEA_GLOBAL_CONFIG_DIR", "/logs/agent/mini-swe-agent")


def tell_the_time(note_file: Path) -> None:
    """After a timed grading, adds the runner's word on the time to the conversation."""
    agent_class = importlib.import_module("minisweagent.agents.default").DefaultAgent
    query = agent_class.query

    def query_after_note(agent: Any) -> Any:
        if note_file.exists() and (note := note_file.read_text().strip()):
            note_file.write_text("")
            agent.add_messages(agent.model.format_message(role="user", content=note))
        return query(agent)

    agent_class.query = query_after_note


if "LHTB_TIME_NOTE" in os.environ:
    tell_the_time(Path(os.environ["LHTB_TIME_NOTE"]))
sys.exit(importlib.import_module("minisweagent.run.mini").app())
