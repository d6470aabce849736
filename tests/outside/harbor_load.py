"""Loads a job folder with Harbor's own models, and prints what they make of each trial."""

import json
import sys
from pathlib import Path

from harbor.models.job.config import JobConfig
from harbor.models.job.lock import JobLock, TrialLock
from harbor.models.job.result import JobResult
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import TrialResult

job = Path(sys.argv[1])
JobConfig.model_validate_json((job / "config.json").read_text())
lock = JobLock.model_validate_json((job / "lock.json").read_text())
totals = JobResult.model_validate_json((job / "result.json").read_text())

trials = {}
folders = [config.parent for config in job.glob("*/config.json")]
for folder in folders:
    TrialConfig.model_validate_json((folder / "config.json").read_text())
    TrialLock.model_validate_json((folder / "lock.json").read_text())
    result = TrialResult.model_validate_json((folder / "result.json").read_text())
    trials[result.task_name] = {
        "reward": float(result.verifier_result.rewards["reward"]) if result.reward_valid else None,
        "exception": result.exception_info and result.exception_info.exception_type,
        "steps": [step.step_name for step in result.step_results or []],
        "input_tokens": result.compute_token_cost_totals()[0],
    }
assert len(folders) == len(lock.trials) == totals.n_total_trials
print(json.dumps(trials))
