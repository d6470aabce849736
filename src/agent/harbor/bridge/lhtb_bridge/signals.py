"""A signal from outside must end the bridge by that signal, so that the runner does not take it for the class's doing."""

import signal
import subprocess
from typing import Any

ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
# A process cannot notice that it was stopped, and would seem to think until its deadline.
KILL_IF_STOPPED = (
    'while read -r stat < /proc/$PPID/stat; do case $stat in *") T "*) kill -KILL $PPID ;; esac; sleep 1; done'
)


def end_on_any() -> None:
    """Also keeps the class and its libraries from turning such a signal into an exception or an exit."""
    set_handler = signal.signal

    def set_other_handler(number: int, handler: Any) -> Any:
        return set_handler(number, signal.SIG_DFL if number in ENDING else handler)

    for number in ENDING:
        set_handler(number, signal.SIG_DFL)
    signal.signal = set_other_handler  # type: ignore[assignment]
    nowhere = subprocess.DEVNULL
    subprocess.Popen(["bash", "-c", KILL_IF_STOPPED], stdin=nowhere, stdout=nowhere, stderr=nowhere)
