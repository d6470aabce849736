#!/opt/lhtb/env/bin/python3 -I
"""Stands in for Codex in a Turn, and copies the prompt and the events, which LoopX keeps to itself, to the wake."""

import json
import os
import subprocess
import sys

CODEX = "/opt/lhtb/bin/codex"
WAKE = "LHTB_WAKE_PID"
FLAGS = "LHTB_CODEX_FLAGS"


def relay(arguments: list[str]) -> int:
    prompt = sys.stdin.buffer.read()
    with open(f"/proc/{os.environ.pop(WAKE)}/fd/1", "wb") as wake:
        wake.write(json.dumps({"type": "prompt", "text": prompt.decode(errors="replace")}).encode() + b"\n")
        argv = [CODEX, *json.loads(os.environ.pop(FLAGS)), *arguments]
        codex = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert codex.stdin and codex.stdout
        with codex.stdin:
            codex.stdin.write(prompt)
        for line in codex.stdout:
            for stream in (wake, sys.stdout.buffer):
                stream.write(line)
                stream.flush()
        return codex.wait()


# The wake starts as `--become FLAGS LOOPX…`, so that the relay, further down, can find its stdout.
if sys.argv[1] == "--become":
    os.execve(sys.argv[3], sys.argv[3:], os.environ | {WAKE: str(os.getpid()), FLAGS: sys.argv[2]})
sys.exit(relay(sys.argv[1:]))
