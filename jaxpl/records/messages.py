"""Messages to the user. `run["notes"]` lists their texts, and `run["note_topics"]` their topics."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Topic(StrEnum):
    """What a message is about. A summary lists messages in this order, and omits `METHOD`."""

    CONVERGENCE = "convergence"  # a fit missed `tol`, or has no minimum
    RESULT = "result"  # a limit on what the result shows
    DATA = "data"  # how the input was interpreted or changed
    METHOD = "method"  # background that needs no action


@dataclass(frozen=True)
class Message:
    topic: Topic
    text: str


def create_messages(topic: Topic, texts: Iterable[str]) -> tuple[Message, ...]:
    return tuple(Message(topic, text) for text in texts)
