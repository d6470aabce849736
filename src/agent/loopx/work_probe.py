#!/opt/lhtb/env/bin/python3 -I
"""Runs one experiment, and writes an observation of which files and which method it measured."""

import argparse
import contextlib
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]

NAME = "loopx-research-probe"
DIAGNOSTICS_VARIABLE = "LOOPX_RESEARCH_DIAGNOSTICS"
MAX_CANDIDATES = 32
MAX_EVIDENCE_REFS = 8
MAX_DIAGNOSTICS_BYTES = 4096
MAX_LIMIT_SECONDS = 1e9
# LoopX reads the observation in JavaScript.
MAX_WHOLE_NUMBER = 2**53 - 1
TIMED_OUT = 124
SAMPLE_PAUSE_SECONDS = 0.1
MEMORY_CAVEAT = (
    "An estimate: the peak of the process group's summed PSS, sampled one process after another. "
    "It can miss a short peak, and it is not the container's headroom. The reference was not enforced."
)
EPILOG = f"""The exit status is the command's, or {TIMED_OUT} if its process group was killed at the limit.
If a candidate changes while the command runs, no observation is written. The command may write a JSON object with
search_iterations and stop_reason, in at most {MAX_DIAGNOSTICS_BYTES} bytes, to the file ${DIAGNOSTICS_VARIABLE}."""


def warn(message: str) -> None:
    print(f"{NAME}: {message}", file=sys.stderr)


def is_line(value: object, longest: int) -> bool:
    """LoopX's rule for text, whose length it counts in UTF-16 units."""
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        return False
    return len(value.encode("utf-16-le")) <= 2 * longest


def make_parser() -> argparse.ArgumentParser:
    usage = "%(prog)s OPTIONS -- COMMAND..."
    parser = argparse.ArgumentParser(NAME, usage, __doc__, EPILOG, allow_abbrev=False)
    need = parser.add_argument_group("required").add_argument
    may = parser.add_argument
    need("--candidate-file", required=True, action="append", metavar="F", help="a measured file; repeat for up to 32")
    need("--output", required=True, metavar="OUT", help="a new file, for the observation")
    need("--input-revision", required=True, metavar="R", help="names the input that the command is run on")
    need("--planned-method-id", required=True, metavar="M", help="the method that you planned")
    need("--executed-method-id", required=True, metavar="M", help="the method that the command carries out")
    need("--evidence-ref", required=True, action="append", metavar="E", help="names the evidence; repeat for up to 8")
    may("--change-reason", metavar="TEXT", help="why the two methods differ, if they do")
    may("--limit-seconds", type=float, metavar="N", help="kill the command's process group after this long")
    may("--diagnostics", metavar="FILE", help="a new file for the command's diagnostics, to keep them")
    may("--memory-limit-bytes", type=int, metavar="N", help="compare memory with N in OUT.memory.json; limits nothing")
    return parser


def mistake(options: argparse.Namespace) -> str | None:
    """What would spoil the observation, found before the experiment's time is spent."""
    if not options.command:
        return "give the command after --"
    if len(options.candidate_file) > MAX_CANDIDATES:
        return f"give --candidate-file at most {MAX_CANDIDATES} times"
    for path in options.candidate_file:
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            return f"--candidate-file {path} must be a readable file"
    for flag, path in (("--output", options.output), ("--diagnostics", options.diagnostics)):
        if path is None:
            continue
        if os.path.lexists(path):
            return f"{flag} {path} exists; name a new file"
        folder, name = os.path.split(path)
        if not name or not os.access(os.path.join(folder, "."), os.W_OK):
            return f"{flag} {path} must name a file in a folder that exists and is writable"
    if options.diagnostics and os.path.abspath(options.diagnostics) == os.path.abspath(options.output):
        return "--diagnostics and --output must be two files"
    if options.limit_seconds is not None and not 0 < options.limit_seconds <= MAX_LIMIT_SECONDS:
        return f"--limit-seconds must be above 0 and at most {MAX_LIMIT_SECONDS:.0f}"
    if options.memory_limit_bytes is not None and options.memory_limit_bytes <= 0:
        return "--memory-limit-bytes must be above 0"
    return schema_mistake(options)


def schema_mistake(options: argparse.Namespace) -> str | None:
    methods = {"--planned-method-id": options.planned_method_id, "--executed-method-id": options.executed_method_id}
    for flag, method in methods.items():
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}", method):
            return f"{flag} must be up to 128 letters, digits and _.:-, and start with a letter or digit"
    if len(options.evidence_ref) > MAX_EVIDENCE_REFS:
        return f"give --evidence-ref at most {MAX_EVIDENCE_REFS} times"
    if not all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/-]{0,127}", ref) for ref in options.evidence_ref):
        return "--evidence-ref must be up to 128 letters, digits and _.:/-, and start with a letter or digit"
    if not is_line(options.input_revision, 160):
        return "--input-revision must be one line of up to 160 characters"
    if options.change_reason is not None and not is_line(options.change_reason, 240):
        return "--change-reason must be one line of up to 240 characters"
    if options.change_reason is None and options.planned_method_id != options.executed_method_id:
        return "the executed method is not the planned one; give --change-reason"
    return None


def read_options(arguments: list[str]) -> argparse.Namespace:
    parser = make_parser()
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_args(arguments[:end])
    options.command = arguments[end + 1 :]
    if message := mistake(options):
        parser.error(message)
    return options


class Candidate(NamedTuple):
    sha256: str
    # These give away a file that was changed and then changed back.
    write_times: list[int]


def read_candidate(paths: list[str]) -> Candidate | None:
    """None if a file cannot be read. The manifest maps each path to the SHA-256 of its content."""
    if not all(os.path.isfile(path) for path in paths):
        return None
    manifest = {}
    write_times = []
    try:
        for path in paths:
            with open(path, "rb") as file:
                manifest[os.path.normpath(path)] = hashlib.file_digest(file, "sha256").hexdigest()
                write_times.append(os.fstat(file.fileno()).st_mtime_ns)
    except OSError:
        return None
    compact = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    return Candidate(hashlib.sha256(compact.encode()).hexdigest(), write_times)


def group_pss_bytes(group: int) -> int | None:
    """None if no process of the group could be read."""
    sizes = []
    for process in Path("/proc").glob("[0-9]*"):
        # A process can end at any moment, or keep its memory to itself.
        with contextlib.suppress(OSError):
            if os.getpgid(int(process.name)) != group:
                continue
            if found := re.search(rb"^Pss:\s+(\d+) kB", (process / "smaps_rollup").read_bytes(), re.MULTILINE):
                sizes.append(1024 * int(found[1]))
    return sum(sizes) if sizes else None


class Run:
    """The command, in a process group of its own."""

    def __init__(self, command: list[str], diagnostics: Path) -> None:
        # Not os.environ, to which Python adds a locale.
        entries = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
        variables = {name: value for name, _, value in entries if name}
        variables[DIAGNOSTICS_VARIABLE.encode()] = bytes(diagnostics)
        self.began = time.monotonic()
        # In a mere background group, a command that reads the terminal would be stopped.
        self.process = subprocess.Popen(command, env=variables, start_new_session=True, close_fds=False)
        self.ended = threading.Event()
        self.elapsed_seconds = 0.0
        self.has_timed_out = False
        self.memory_samples: list[int] = []

    def wait(self, limit_seconds: float | None, samples_memory: bool) -> int:
        """Returns the exit status, as a shell would report it."""
        threading.Thread(target=self.enforce_limit, args=[limit_seconds], daemon=True).start()
        if samples_memory:
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self.sample_memory, daemon=True).start()
        try:
            code = self.process.wait()
        except SystemExit:
            self.kill()
            raise
        self.elapsed_seconds = time.monotonic() - self.began
        self.ended.set()
        if self.has_timed_out:
            return TIMED_OUT
        return code if code >= 0 else 128 - code

    def enforce_limit(self, limit_seconds: float | None) -> None:
        if not self.ended.wait(limit_seconds):
            self.has_timed_out = True
            self.kill()

    def sample_memory(self) -> None:
        while not self.ended.is_set():
            if (size := group_pss_bytes(self.process.pid)) is not None:
                self.memory_samples.append(size)
            self.ended.wait(SAMPLE_PAUSE_SECONDS)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


def parse_diagnostics(path: Path) -> Json:
    if not path.is_file():
        raise ValueError("they are not in a regular file")
    with path.open("rb") as file:
        content = file.read(MAX_DIAGNOSTICS_BYTES + 1)
    if len(content) > MAX_DIAGNOSTICS_BYTES:
        raise ValueError(f"they are over {MAX_DIAGNOSTICS_BYTES} bytes")
    reported = json.loads(content)
    if not isinstance(reported, dict) or not set(reported) <= {"search_iterations", "stop_reason"}:
        raise ValueError("they must be a JSON object with no keys but search_iterations and stop_reason")
    iterations = reported.get("search_iterations")
    reason = reported.get("stop_reason")
    if iterations is not None and not (type(iterations) is int and 0 <= iterations <= MAX_WHOLE_NUMBER):
        raise ValueError("search_iterations must be a whole number, 0 or more")
    if reason is not None and not is_line(reason, 160):
        raise ValueError("stop_reason must be one line of up to 160 characters")
    return reported


def read_diagnostics(path: Path) -> Json:
    """Bad diagnostics do not undo what the probe measured itself."""
    try:
        return parse_diagnostics(path) if os.path.lexists(path) else {}
    except (OSError, ValueError, RecursionError) as error:
        warn(f"the diagnostics are left out: {error}")
        return {}


def observation(options: argparse.Namespace, candidate: Candidate, run: Run, status: int, reported: Json) -> Json:
    own_reason = reported.get("stop_reason") or f"process_exit:{status}"
    return {
        "schema_version": "explore_execution_observation_v0",
        "candidate_sha256": candidate.sha256,
        "input_revision": options.input_revision,
        "planned_method_id": options.planned_method_id,
        "executed_method_id": options.executed_method_id,
        "change_reason": options.change_reason,
        "elapsed_seconds": round(run.elapsed_seconds, 6),
        "limit_seconds": options.limit_seconds,
        "search_iterations": reported.get("search_iterations"),
        "stop_reason": "host_timeout" if run.has_timed_out else own_reason,
        "evidence_refs": sorted(set(options.evidence_ref)),
        "exit_code": status,
    }


def memory_report(candidate: Candidate, samples: list[int], reference_bytes: int) -> Json:
    peak = max(samples, default=None)
    return {
        "candidate_sha256": candidate.sha256,
        "peak_pss_bytes": peak,
        "samples": len(samples),
        "reference_bytes": reference_bytes,
        "exceeds_reference": None if peak is None else peak > reference_bytes,
        "caveat": MEMORY_CAVEAT,
    }


def write_new(path: str, content: Json) -> bool:
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(json.dumps(content, indent=2) + "\n")
    except OSError as error:
        warn(f"{path} was not written: {error.strerror}")
        return False
    return True


def probe(options: argparse.Namespace, diagnostics: Path) -> int:
    candidate = read_candidate(options.candidate_file)
    if candidate is None:
        warn("a --candidate-file cannot be read")
        return 2
    try:
        run = Run(options.command, diagnostics)
    except OSError as error:
        warn(f"cannot run {options.command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
    wants_memory = options.memory_limit_bytes is not None
    status = run.wait(options.limit_seconds, wants_memory)
    if read_candidate(options.candidate_file) != candidate:
        warn("a candidate changed while the command ran, so no observation is written")
        return status
    observed = observation(options, candidate, run, status, read_diagnostics(diagnostics))
    if write_new(options.output, observed) and wants_memory:
        report = memory_report(candidate, run.memory_samples, options.memory_limit_bytes)
        write_new(f"{options.output}.memory.json", report)
    return status


def check_entry_point() -> int:
    """Whether the bare name leads here. Another program of that name is never run."""
    found = shutil.which(NAME)
    if found and os.path.samefile(found, __file__):
        return 0
    warn(f"{found} comes first on the PATH; rename it, or drop the option" if found else "it is not on the PATH")
    return 1


def main(arguments: list[str]) -> int:
    if arguments == ["--check-entry-point"]:
        return check_entry_point()
    options = read_options(arguments)
    # A signal for the probe's process group does not reach the command's.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return probe(options, Path(options.diagnostics or f"{folder}/diagnostics.json").absolute())


sys.exit(main(sys.argv[1:]))
