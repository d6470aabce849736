"""The task's container, as Harbor's classes see it. The runner does every call."""

import shlex
import uuid
from pathlib import Path, PurePosixPath

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths

from .channel import Channel, Message

LOGS = Path("/logs")


class TaskEnvironment(BaseEnvironment):
    def __init__(self, channel: Channel, trial: Message, kept_output_bytes: int) -> None:
        self._channel = channel
        self._kept_output_bytes = kept_output_bytes
        # Whether each command goes into the wake's events.
        self.shows_commands = False
        super().__init__(
            environment_dir=Path("/environment"),
            environment_name=trial["task"],
            session_id=trial["name"],
            trial_paths=TrialPaths(LOGS),
            task_env_config=EnvironmentConfig(workdir=trial["workdir"]),
        )

    @staticmethod
    def type() -> str:
        return "lhtb-docker"

    def _validate_definition(self) -> None:
        """The runner has checked the task."""

    async def start(self, force_build: bool) -> None:
        raise RuntimeError("only the runner starts the task's container")

    async def stop(self, delete: bool) -> None:
        raise RuntimeError("only the runner stops the task's container")

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        tool = {"id": uuid.uuid4().hex, "kind": "exec", "is_command": True, "input": command}
        if self.shows_commands:
            self._channel.event("tool_started", **tool)
        result = await self._exec(command, cwd, env, timeout_sec, user)
        if self.shows_commands:
            self._channel.tool_ended(tool, result.stdout or "", result.return_code)
        return result

    async def _exec(
        self, command: str, cwd: str | None, env: dict[str, str] | None, timeout_sec: int | None, user: str | int | None
    ) -> ExecResult:
        user = self._resolve_user(user)
        answer = await self._channel.call(
            "exec",
            command=command,
            cwd=cwd,
            env={name: str(value) for name, value in (self._merge_env(env) or {}).items()},
            user=None if user is None else str(user),
            timeout_sec=timeout_sec or None,
            kept_bytes=self._kept_output_bytes,
        )
        # As on Harbor's Docker, stderr is part of stdout.
        return ExecResult(stdout=answer["output"] or None, return_code=answer["status"])

    async def _succeeds_as_root(self, *words: str) -> bool:
        result = await self._exec(shlex.join(words), None, None, None, "root")
        return not result.return_code

    async def _upload(self, source: Path | str, folder: str, name: str) -> None:
        source = Path(source).resolve(strict=True)
        # Like `docker cp`, a relative path starts at the root.
        folder = str("/" / PurePosixPath(folder))
        await self._succeeds_as_root("mkdir", "-p", folder)
        await self._channel.call("upload", source=source, folder=folder, name=name)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        target = PurePosixPath(target_path)
        if str(target_path).endswith("/") or await self._succeeds_as_root("test", "-d", str("/" / target)):
            target /= Path(source_path).name
        await self._upload(source_path, str(target.parent), target.name)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._upload(source_dir, str(target_dir), "")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        target = Path(target_path)
        await self.download_dir(source_path, target / PurePosixPath(source_path).name if target.is_dir() else target)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self._channel.call("download", source=source_dir, target=Path(target_dir).resolve())
