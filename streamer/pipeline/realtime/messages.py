"""The control messages that sender and receiver exchange on the data channel."""

from typing import Any

from pydantic import BaseModel

# Message keys.
HELLO = "hello"  # from the sender
END = "end"  # from the sender
NEXT = "next"  # from the receiver: it is ready, has scored the first live frame, or in lockstep has taken a frame
DEFENSE = "defense"  # from the receiver, which requests a new stretch under that defense


class HelloMessage(BaseModel):
    """The sender's part of config.yaml."""

    name: str  # of the source
    endless: bool  # neither the source nor a limit will end the run
    settings: dict[str, Any]  # with no password
    provenance: dict[str, Any]


class EndMessage(BaseModel):
    complete: bool
    encoder: str  # the one actually used
    last_metadata: str | None = None  # as JSON, in case the last frame was lost
