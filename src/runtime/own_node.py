"""Has LoopX find the staged Node, which is not on the PATH because the task may have a Node of its own."""

import shutil
from typing import Any

STAGED_NODE = "/opt/lhtb/bin/node"
search_path = shutil.which


def which(command: Any, *arguments: Any, **options: Any) -> Any:
    return STAGED_NODE if command == "node" else search_path(command, *arguments, **options)


shutil.which = which  # type: ignore[assignment]
