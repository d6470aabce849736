"""Asks SForge's own code: its pure functions, its judge, or its server of games. Prints the answers as JSON."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from sforge.harness.config import SForgeConfig
from sforge.harness.evolve_scripts import generate_submit_script
from sforge.harness.grading import grade_output
from sforge.harness.judge_server import JudgeState
from sforge.harness.run_evaluation import judge_submission
from sforge.harness.score_rescale import parse_rescale_spec, rescale_score
from sforge.harness.selection import select_best


def ask_functions(case: dict[str, Any]) -> dict[str, Any]:
    judge = case["judge"]
    report = grade_output(SimpleNamespace(task_id="", judge=SimpleNamespace(**judge)), case["output"], "")
    score = report.score if report.score is None else "inf" if math.isinf(report.score) else float(report.score)
    history = [{**marks, "round": index} for index, marks in enumerate(case["history"])]
    best = select_best(history, judge["score_direction"], judge["selection"])
    index = None if best["best_round"] == "" else best["best_round"]
    percent = rescale_score(parse_rescale_spec(judge["rescale"]), case["raw"])
    return {
        "marks": [float(report.pass_rate), score, report.valid],
        "best": [index, best["best_pass_rate"], best["best_score"]],
        "percent": None if math.isnan(percent) else percent,
    }


def archive(task: Any, files: dict[str, str]) -> bytes:
    """With the flags that SForge's own tool gives tar."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        exclusions = [f"--exclude={pattern}" for pattern in task.submit_exclude]
        return subprocess.check_output(["tar", "cz", *exclusions, *task.submit_paths], cwd=folder)


def ask_judge(state: Any, name: str, rounds: list[Any]) -> dict[str, Any]:
    """A round is the work's files, or the moves of a session."""
    task = state.tasks[name]
    history = []
    for work in rounds:
        if task.game_mode:
            session, _ = state.create_game_session("run", name)
            for action in work:
                state.game_step(session.session_id, action)
            state.close_game_session(session.session_id)
            history = state.get_run_history("run", name)["entries"]
        else:
            history.append(judge_submission(task, archive(task, work), state.config, state.backend).to_dict())
    best = select_best(history, task.judge.score_direction, task.judge.selection)
    percent = rescale_score(task.judge.rescale, best["best_score"])
    reward = best["best_pass_rate"] if task.judge.rescale is None else percent / 100
    return {"reward": reward, "pass_rate": best["best_pass_rate"], "score": float(best["best_score"])}


if sys.argv[1] == "tool":
    print(generate_submit_script())
elif sys.argv[1] == "functions":
    print(json.dumps([ask_functions(case) for case in json.loads(Path(sys.argv[2]).read_text())]))
else:
    with tempfile.TemporaryDirectory() as logs:
        judges = JudgeState(SForgeConfig(tasks_dir=Path(sys.argv[2]), log_dir=Path(logs)))
        judges.load_tasks()
        print(json.dumps({name: ask_judge(judges, name, rounds) for name, rounds in json.loads(sys.argv[3]).items()}))
