"""The scripted agent under LoopX: does what an obedient model would, taking its work from the task's marked blocks."""

import base64
import json
import re
import shlex
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any

Json = dict[str, Any]

CONTROL = Path("/lhtb/control")
TASK = CONTROL / "task.md"
PROGRESS = CONTROL / "scripted-progress.json"
LOOPX = "/opt/lhtb/bin/loopx --format json --registry /lhtb/control/registry.json --runtime-root /lhtb/runtime"
AGENT = "benchmark-agent"
ME = f"--agent-id {AGENT}"
BLOCK = re.compile(r"^```sh (step|submit|blocked)[ \t]*\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The flags on the prompt's guard command that say where its decision goes.
TRANSPORT = re.compile(r"--turn-envelope(?= --)|--decision-(?:output-root|handoff-socket) /\S+")


def loopx(words: str, *arguments: str) -> Json:
    argv = [*LOOPX.split(), *words.split(), *arguments, "--goal-id", "benchmark-goal"]
    run = subprocess.run(argv, capture_output=True, text=True, check=False)
    reply: Json = json.loads(run.stdout or "{}")
    if run.returncode:
        sys.exit(f"loopx {words} failed: {reply.get('error') or reply.get('reason') or run.stderr}")
    return reply


class Work:
    """The task's blocks, and how many have run to their end."""

    def __init__(self) -> None:
        task = TASK.read_text(encoding="utf-8")
        self.blocks: list[tuple[str, str]] = BLOCK.findall(task)
        self.progress: Json = json.loads(PROGRESS.read_text()) if PROGRESS.exists() else {"done": 0}

    def next_kind(self) -> str | None:
        done: int = self.progress["done"]
        return self.blocks[done][0] if done < len(self.blocks) else None

    def advance(self, todo: str | None = None) -> str:
        """Runs the next block, and says what is owed for it: step, submit or blocked."""
        kind = self.next_kind()
        # A wake that was killed after a submit left only the paperwork.
        if kind is None or (todo and self.progress.get("submitted") == todo):
            return "submit"
        code = self.blocks[self.progress["done"]][1]
        subprocess.run(["bash", "-c", code], stdin=subprocess.DEVNULL, check=False)
        self.progress = {"done": self.progress["done"] + 1, "submitted": todo if kind == "submit" else None}
        CONTROL.mkdir(parents=True, exist_ok=True)
        PROGRESS.with_suffix(".new").write_text(json.dumps(self.progress))
        PROGRESS.with_suffix(".new").replace(PROGRESS)
        return "submit" if kind == "step" and self.next_kind() is None else kind

    def report(self) -> str:
        return f"Ran {self.progress['done']} of {len(self.blocks)} blocks."


def ending_goal(kind: str, message: str) -> str:
    status = {"submit": "complete", "blocked": "blocked"}.get(kind)
    return f"@tool update_goal {json.dumps({'status': status})}\n{message}" if status else message


def add_gate() -> str:
    gate = f"todo add --role user --task-class user_gate --blocks-agent {AGENT} --execute --text"
    return str(loopx(gate, "Decide how the task goes on.")["todo_id"])


def complete(todo: str, turn: str = "") -> None:
    # A key that depends only on the Todo lets a later wake take over the lease of a killed one.
    lease = loopx(f"task-lease acquire --todo-id {todo} --owner {AGENT} --idempotency-key {todo}")["lease"]
    held = f"--task-lease-idempotency-key {todo} --task-lease-expected-version {lease['version']}"
    loopx(f"todo complete {ME} --todo-id {todo} {turn} --evidence checked --no-follow-up {held}")


def stride_decision(packet: Json) -> Json:
    """Under a stride strategy a replan must record a decision. LoopX's own example serves as one."""
    control = (packet.get("replan_action_packet") or {}).get("stride_control")
    return {"stride_decision": control["minimal_example"]} if control else {}


def vision(work: Work, packet: Json, finished: bool, outcome: str, mark: str) -> str:
    path = {"outcome": outcome, "prior_assumption": "The blocks solve the task.", "observed_reality": work.report()}
    return json.dumps(
        {
            "schema_version": "goal_vision_replan_contract_v0",
            "state": "no_followup" if finished else "vision_patch_proposed",
            "vision_patch": {"vision_summary": "Run every block.", "acceptance_summary": "Every block has run."},
            "path_delta": {**path, "stopped" if finished else "retained": ["Task"], "evidence_refs": [mark]},
            **stride_decision(packet),
        }
    )


def replan(work: Work, packet: Json, bound: str, finished: bool) -> None:
    mark = fresh_evidence()
    file = CONTROL / "scripted-vision.json"
    file.write_text(vision(work, packet, finished, "stop" if finished else "continue", mark))
    ending = "no_followup --progress-coverage-scope-id task --progress-coverage-complete"
    result = ending if finished else f"advanced --progress-surface-id {mark}"
    loopx(
        f"refresh-state {ME} {bound} --progress-scope agent_lane --classification bounded_replan_progress "
        f"--delivery-batch-scale single_surface --delivery-outcome outcome_progress --agent-vision-json {file} "
        f"--progress-evidence-id {mark} --progress-result-class {result}"
    )


def fresh_evidence() -> str:
    """LoopX does not let a repeated observation close a replan."""
    return f"evidence:{uuid.uuid4().hex[:12]}"


def decision(guard: str) -> Json:
    """The guard's full decision. A turn envelope is a digest of it, and names the file that holds it."""
    reply = loopx(guard)
    if "--turn-envelope" not in guard:
        return reply
    saved: Json = json.loads(Path(shlex.split(reply["detail_ref"]["full_decision"])[-1]).read_bytes())
    return saved


def governed(work: Work, profile: str, entry: str, source: str, transport: str = "") -> str:
    """One turn under LoopX's guard: work, write back, spend, and complete the Todo after a submit."""
    capable = "--available-capability shell --available-capability filesystem_write"
    guard = f"quota should-run {ME} --runtime-profile {profile} {capable} {transport}"
    spend = f"quota spend-slot {ME} --slots 1 --source {source} --execute"
    packet = decision(f"{guard} {entry}")
    recovery = packet.get("unsettled_host_turn_recovery")
    if recovery:
        todo_flag = f"--todo-id {recovery['binding_id']}" if recovery["binding_kind"] == "todo" else ""
        packet = decision(f"{guard} --turn-instance-id {recovery['prior_turn_instance_id']} {todo_flag}")
    elif packet.get("heartbeat_receipt", {}).get("settlement_binding_owed"):
        chosen = packet["agent_todo_summary"]["first_executable_items"][0]["todo_id"]
        turn_id = packet["heartbeat_receipt"]["turn_instance_id"]
        packet = decision(f"{guard} --turn-instance-id {turn_id} --todo-id {chosen}")
    identity = packet.get("heartbeat_receipt", {}).get("settlement_identity")
    if not identity:  # LoopX has nothing for this agent to do.
        return "submit" if packet["scheduler_hint"]["cadence_class"] == "terminal_no_followup" else "blocked"
    turn = f"--turn-instance-id {identity['turn_instance_id']}"
    todo = identity.get("todo_id")
    bound = f"{turn} --todo-id {todo}" if todo else f"{turn} --replan-obligation-id {identity['replan_obligation_id']}"
    if recovery and "durable_writeback_receipt" not in recovery["missing_receipts"]:
        loopx(f"{spend} {bound}")
        return "step"
    if packet.get("autonomous_replan_obligation") or not todo:
        finished = not packet["agent_todo_summary"]["open_count"]
        replan(work, packet, bound, finished)
        loopx(f"{spend} {bound}")
        return "submit" if finished else "step"

    kind = work.advance(todo)
    write = f"refresh-state {ME} {bound} --classification validated_progress --delivery-batch-scale implementation"
    if kind == "submit":
        closing = "--delivery-outcome primary_goal_outcome --delivery-boundary semantic_closeout"
        texts = ["--vision-summary", "Run every block.", "--vision-acceptance", work.report()]
        loopx(f"{write} {closing} --vision-state no_followup", *texts)
    else:
        loopx(f"{write} --delivery-outcome outcome_progress --delivery-boundary in_flight_continuation")
    loopx(f"{spend} {bound}")
    if kind == "submit":
        complete(todo, turn)
    elif kind == "blocked":
        add_gate()
    return kind


def plan(packet: Json) -> Json:
    if Work().next_kind() == "blocked":
        return {"input_digest": packet["input_digest"], "status": "blocked", "todo_ids": [add_gate()]}
    add = f"todo add --role agent --claimed-by {AGENT} --task-class advancement_task --action-kind benchmark_task"
    todos = packet["runnable_todo_ids"] or [loopx(add, "--execute", "--text", f"[P0] Carry out {TASK}.")["todo_id"]]
    return {"input_digest": packet["input_digest"], "status": "ready", "todo_ids": todos}


def run_once(request: Json) -> Json:
    """One `loopx turn run-once`, where LoopX itself writes back and spends."""
    work = Work()
    envelope = request["turn_envelope"]
    todo = (envelope["action"].get("selected_todo") or {}).get("todo_id")
    kind = work.advance(todo) if todo else "submit"
    result: Json = {
        "schema_version": "loopx_turn_result_v0",
        "turn_key": request["turn_key"],
        "completed_phases": ["host_execute", "typed_result"],
        "summary": work.report(),
    }
    if kind == "blocked":
        add_gate()
        return {**result, "result_kind": "user_action_required"}
    # The vision closes in a Turn of its own: LoopX refuses the spend of a Turn that both completes and closes.
    finished = not todo
    if todo and kind == "submit":
        # No result that Codex may return completes a Todo, so this is the one way to the stop directive.
        complete(todo)
    result |= {
        "classification": "validated_progress",
        "recommended_action": "Go on with the task.",
        "next_action": "Run the next block.",
        "delivery_batch_scale": "implementation",
        "delivery_outcome": "primary_goal_outcome" if finished else "outcome_progress",
        "work_evidence": [work.report()],
        "validation_evidence": ["The block ran to its end."],
    }
    # A later phase finds the vision closed, so a submit opens it again.
    if todo and kind != "submit" and envelope["effective_action"] != "autonomous_replan_required":
        reason = "The plan still holds."
        return {**result, "result_kind": "validated_progress", "vision_unchanged_reason": reason}
    mark = fresh_evidence()
    observation = {"result_class": "advanced", "surface_id": mark, "evidence_ids": [mark]}
    return {
        **result,
        "result_kind": "replan_required",
        "path_delta_mode": "material_replan",
        "agent_vision_json": vision(work, envelope, finished, "replan", mark),
        "progress_observation_json": json.dumps(observation),
    }


def answer(prompt: str) -> str:
    if prompt.startswith("$loopx"):
        return json.dumps(plan(json.JSONDecoder().raw_decode(prompt, prompt.index("{"))[0]))
    if "\nTurn request:\n" in prompt:
        return json.dumps(run_once(json.loads(prompt.partition("\nTurn request:\n")[2])))
    work = Work()
    if turn := re.search(r"^LOOPX_TURN=(\S+)", prompt, re.MULTILINE):
        transport = " ".join(TRANSPORT.findall(prompt))
        governed(work, "generic_cli", f"--turn-instance-id {turn[1]}", "heartbeat", transport)
    elif profile := re.search(r"--runtime-profile (\w+) --begin-turn", prompt):
        return ending_goal(governed(work, profile[1], "--begin-turn", "visible-goal"), work.report())
    return work.report()


# The answer starts on a line of its own, whatever the last block printed.
print("\n" + answer(base64.b64decode(sys.argv[1]).decode().replace("\r\n", "\n")))
