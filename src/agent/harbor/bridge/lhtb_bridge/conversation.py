"""Terminus-2's conversation, as a series of changes among the events of its wakes."""

import copy
from dataclasses import dataclass, field
from typing import Any

from .channel import Channel, Message


@dataclass
class Conversation:
    messages: list[Any] = field(default_factory=list)
    # What has been put to the model and is not answered yet.
    prompt: str | None = None
    # Whether that asks it to confirm that the task is complete.
    is_confirming: bool = False
    turns: int = 0

    @classmethod
    def replay(cls, wakes: list[list[Message]]) -> "Conversation":
        """A change counts once its last line is there, which a killed runner may not have written."""
        conversation = cls()
        for changes in wakes:
            messages = list(conversation.messages)
            for change in changes:
                if "add" in change:
                    messages[change["at"] :] = [change["add"]]
                else:
                    del messages[change["length"] :]
                    conversation = cls(list(messages), change["prompt"], change["is_confirming"], change["turns"])
        return conversation

    def save(self, saved: "Conversation", channel: Channel) -> "Conversation":
        """Says what differs from `saved`, and returns a copy to compare with next time."""
        pairs = enumerate(zip(saved.messages, self.messages, strict=False))
        same = next((at for at, (old, new) in pairs if old != new), min(len(saved.messages), len(self.messages)))
        for at, message in enumerate(self.messages[same:], same):
            channel.event("state", change={"at": at, "add": message})
        rest = {"prompt": self.prompt, "is_confirming": self.is_confirming, "turns": self.turns}
        channel.event("state", change={"length": len(self.messages), **rest})
        return Conversation(saved.messages[:same] + copy.deepcopy(self.messages[same:]))
