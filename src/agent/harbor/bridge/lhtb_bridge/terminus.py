"""What Terminus-2 needs to last through phases and faults. It uses private names of the pinned Harbor."""

import contextlib
import copy
import uuid
from typing import Any
from unittest.mock import patch

import litellm
from harbor.agents.base import BaseAgent
from harbor.agents.terminus_2.tmux_session import TmuxSession
from harbor.llms.utils import validate_hosted_vllm_model_config
from harbor.models.agent.context import AgentContext

from .channel import Channel, Message
from .conversation import Conversation
from .driver import Driver

# The shell is a login shell, whose profile may replace PATH. At the first prompt this puts the image's folders back, in
# their order, behind those that only the profile has.
RESTORE_PATH = (
    '[ -z "${LHTB_PATH-}" ] || PATH=$(IFS=:; for folder in $PATH; do case :$LHTB_PATH: in *:"$folder":*) ;; '
    '*) printf %s: "$folder" ;; esac; done)$LHTB_PATH; unset LHTB_PATH'
)
NEW_SHELL = "The terminal is a new one. Your files are there, but nothing that ran in the old one still runs."
INTERRUPTED = "The session was interrupted, so your last commands may not all have been typed."


class TerminusDriver(Driver):
    execs_are_commands = False
    agent: Any

    def __init__(self, agent_class: type[BaseAgent], order: Message, channel: Channel) -> None:
        super().__init__(agent_class, order, channel)
        self._most_turns = self.agent._max_episodes
        self._wants_recording = self.agent.options.record_terminal_session
        self._is_shell_new = False
        self._saved = Conversation()
        self._turns = 0

    def can_take_route(self, agent_class: type[BaseAgent], model_name: str) -> bool:
        # On that route the class wants a `model_info`, and a name without a vendor.
        try:
            if model_name.startswith("hosted_vllm/"):
                validate_hosted_vllm_model_config(model_name, self.order["kwargs"].get("model_info"))
        except ValueError:
            return False
        return True

    def arguments(self, agent_class: type[BaseAgent]) -> dict[str, Any]:
        arguments = super().arguments(agent_class)
        # LiteLLM may know the size of the model's context only by the name that the user gave.
        if not arguments.get("model_info") and self.model and self.model.given != self.model_name:
            with contextlib.suppress(Exception):
                arguments["model_info"] = dict(litellm.get_model_info(self.model.given))
        return arguments

    def about(self) -> Message:
        return {**super().about(), "resumes": True, "may_forget": False}

    async def set_up(self, order: Message) -> None:
        with self.acting_on(order):
            await self._open_shell()

    async def _open_shell(self) -> None:
        """Takes over the shell that is there, or else starts one."""
        start = TmuxSession.start

        async def start_unless_alive(session: TmuxSession) -> None:
            if not await session.is_session_alive():
                await start(session)
                self._is_shell_new = True

        # Without the recorder, Harbor would try five package managers, which an offline task cannot reach.
        has_recorder = self._wants_recording and (await self.environment.exec("command -v asciinema")).return_code == 0
        self.agent.options.record_terminal_session = has_recorder
        trial = self.order["trial"]
        variables = {"PROMPT_COMMAND": RESTORE_PATH, "LHTB_PATH": trial["path"], **trial["shell_variables"]}
        with patch.object(TmuxSession, "start", start_unless_alive), self.environment.scoped_exec_env(variables):
            await self.agent.setup(environment=self.environment)

    async def work(self, order: Message, context: AgentContext) -> None:
        agent = self.agent
        if not await agent._session.is_session_alive():
            await self._open_shell()
        try:
            with (
                patch.object(agent, "_run_agent_loop", self._going_on(agent._run_agent_loop, order)),
                patch.object(agent, "_handle_llm_interaction", self._saving(agent._handle_llm_interaction)),
                patch.object(agent, "_execute_commands", self._showing(agent._execute_commands)),
            ):
                await agent.run(instruction=order["instruction"], environment=self.environment, context=context)
        except RuntimeError:
            # Typing into a shell that has ended fails.
            if await agent._session.is_session_alive():
                raise
        if not await agent._session.is_session_alive():
            self.channel.event("shell_ended")

    def _going_on(self, run_loop: Any, order: Message) -> Any:
        async def wrapped(initial_prompt: str, chat: Any, original_instruction: str = "") -> None:
            earlier = Conversation.replay(order["changes"])
            self._saved = copy.deepcopy(earlier)
            self._turns = earlier.turns if order["goes_on"] == "interrupted" else 0
            self.agent._max_episodes = self._most_turns - self._turns
            if earlier.messages:
                chat.messages.extend(earlier.messages)
                initial_prompt = await self._prompt_to_go_on(earlier, order)
                self.agent._trajectory_steps[-1].message = initial_prompt
            self._is_shell_new = False
            await run_loop(initial_prompt, chat, original_instruction)

        return wrapped

    async def _prompt_to_go_on(self, earlier: Conversation, order: Message) -> str:
        was_interrupted = order["goes_on"] == "interrupted"
        if was_interrupted and earlier.prompt is not None and not self._is_shell_new:
            self.agent._pending_completion = earlier.is_confirming
            return earlier.prompt
        screen = await self.agent._session.capture_pane()
        parts = [
            (earlier.prompt or INTERRUPTED) if was_interrupted else order["prompt"],
            NEW_SHELL if self._is_shell_new else None,
            f"Current Terminal Screen:\n{screen}",
        ]
        return "\n\n".join(part for part in parts if part)

    def _saving(self, ask_model: Any) -> Any:
        async def wrapped(chat: Any, prompt: str, *rest: Any, **named: Any) -> Any:
            if note := self.channel.tracker.take_note() or await self.take_news():
                prompt = f"{prompt}\n\n{note}"
            self._save(Conversation(chat.messages, prompt, self.agent._pending_completion, self._turns))
            answer = await ask_model(chat, prompt, *rest, **named)
            self._turns += 1
            self._save(Conversation(chat.messages, turns=self._turns))
            return answer

        return wrapped

    def _save(self, conversation: Conversation) -> None:
        self._saved = conversation.save(self._saved, self.channel)

    def _showing(self, execute: Any) -> Any:
        async def wrapped(commands: Any, session: TmuxSession) -> Any:
            keys = "".join(command.keystrokes for command in commands)
            tool = {"id": uuid.uuid4().hex, "kind": "keystrokes", "is_command": True, "input": keys.rstrip("\n")}
            if commands:
                self.channel.event("tool_started", **tool)
            has_timed_out, screen = await execute(commands, session)
            if commands:
                self.channel.tool_ended(tool, screen)
            return has_timed_out, screen

        return wrapped
