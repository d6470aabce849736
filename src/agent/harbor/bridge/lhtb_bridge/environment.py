"""The task's container, as Harbor's classes see it. The runner does every call."""

import shlex
import uuid
from pathlib import Path, PurePosixPath
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.models.environment_type import EnvironmentType
from harbor.models.task.config import EnvironmentConfig, MCPServerConfig, NetworkMode, NetworkPolicy
from harbor.models.trial.paths import TrialPaths

from .channel import Channel, Message

LOGS = Path("/logs")
# As Harbor's Docker environment has them, but that only the runner changes the network.
CAPABILITIES = EnvironmentCapabilities(
    gpus=True,
    mounted=True,
    docker_compose=True,
    disable_internet=True,
    **{name: True for name in EnvironmentCapabilities.model_fields if name.startswith("network_allowlist")},
)


def network_policy(network: Message) -> NetworkPolicy:
    """The runner has checked the hosts, by rules of its own."""
    return NetworkPolicy.model_construct(network_mode=NetworkMode(network["mode"]), allowed_hosts=network["hosts"])


class TaskEnvironment(BaseEnvironment):
    def __init__(
        self,
        channel: Channel,
        trial: Message,
        mcp_servers: list[MCPServerConfig],
        variables: dict[str, str],
        kept_output_bytes: int,
    ) -> None:
        self._channel = channel
        self._kept_output_bytes = kept_output_bytes
        # Whether each command goes into the wake's events.
        self.shows_commands = False
        baseline = network_policy(trial["network"])
        config = EnvironmentConfig(**trial["settings"], mcp_servers=mcp_servers)
        super().__init__(
            environment_dir=Path("/environment"),
            environment_name=trial["task"],
            session_id=f"{trial['name']}__env",
            trial_paths=TrialPaths(LOGS),
            task_env_config=config.model_copy(update=dict(baseline)),
            persistent_env=variables,
        )
        self.context_id = uuid.UUID(trial["id"])
        self._network_policy = baseline

    @staticmethod
    def type() -> EnvironmentType:
        return EnvironmentType.DOCKER

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return CAPABILITIES

    def note_network(self, network: Message) -> None:
        self._network_policy = network_policy(network)

    def _maybe_resolve_task_env(self) -> None:
        """The runner gives every command the task's variables."""

    def _validate_definition(self) -> None:
        """The runner has checked the task."""

    async def start(self, force_build: bool) -> None:
        raise RuntimeError("only the runner starts the task's container")

    async def stop(self, delete: bool) -> None:
        raise RuntimeError("only the runner stops the task's container")

    async def stop_service(self, service: str) -> None:
        raise RuntimeError("only the runner stops the task's services")

    async def share_logs(self) -> None:
        """Brings `logs_dir` and the container's /logs/agent into line."""
        await self._channel.call("share_logs")

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        return await self.service_exec(command, cwd=cwd, env=env, timeout_sec=timeout_sec, user=user)

    async def service_exec(self, command: str, *, service: str | None = None, **options: Any) -> ExecResult:
        tool = {"id": uuid.uuid4().hex, "kind": "exec", "is_command": True, "input": command}
        if self.shows_commands:
            self._channel.event("tool_started", **tool)
        result = await self._exec(command, service, **options)
        if self.shows_commands:
            self._channel.tool_ended(tool, result.stdout or "", result.return_code)
        return result

    async def _exec(
        self,
        command: str,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        # The agent's user and variables are those of the main container alone.
        if self.is_main_service(service):
            service = None
            user = self._resolve_user(user)
            env = self._merge_env(env)
        answer = await self._channel.call(
            "exec",
            command=command,
            sidecar=service,
            cwd=cwd,
            env={name: str(value) for name, value in (env or {}).items()},
            user=None if user is None else str(user),
            timeout_sec=timeout_sec or None,
            kept_bytes=self._kept_output_bytes,
        )
        # As on Harbor's Docker, stderr is part of stdout.
        return ExecResult(stdout=answer["output"] or None, return_code=answer["status"])

    async def _succeeds_as_root(self, *words: str) -> bool:
        result = await self._exec(shlex.join(words), user="root")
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
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        target = Path(target_path)
        if target.is_dir():
            target /= PurePosixPath(source_path).name
        await self.service_download_dir(source_path, target, service=service)

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        await self._channel.call("download", service=service, source=source_dir, target=Path(target_dir).resolve())
