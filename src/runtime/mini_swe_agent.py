#!/opt/lhtb/harbor/bin/python3 -I
"""Starts mini-swe-agent on Harbor's Python, which a task's PYTHONHOME and PYTHONPATH do not reach."""

import importlib
import os
import sys

sys.path.append("/opt/lhtb/mini-swe-agent/lib/python3.12/site-packages")
# Without these LiteLLM fetches its tables, and mini-swe-agent needs a home folder that it can write to.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
os.environ.setdefault("MSWEA_GLOBAL_CONFIG_DIR", "/logs/agent/mini-swe-agent")
sys.exit(importlib.import_module("minisweagent.run.mini").app())
