"""The server side of an RTMP connection, limited to what a publisher needs.

FFmpeg's own RTMP listener accepts any stream key, and logs a warning that contains the correct one.
"""

import os
import socket
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from io import BytesIO
from typing import Any, NamedTuple

from streamer.sources.amf import AmfValue, encode_amf_value, read_amf_value

HANDSHAKE_BYTES = 1536
ACK_WINDOW_BYTES = 2_500_000
MAX_UNAUTHENTICATED_BYTES = 64 << 10
MAX_CHUNK_STREAMS = 16
EXTENDED_TIMESTAMP_MARKER = 0xFFFFFF  # a four-byte timestamp follows the header
MESSAGE_STREAM_ID = 1
FLV_HEADER = b"FLV\x01\x01\0\0\0\x09\0\0\0\0"  # video only
VIDEO_METADATA_MASK = 0x8F  # of a video message's first byte: Enhanced RTMP's flag, and its packet type
VIDEO_METADATA_BITS = 0x84
SESSION_ERRORS = (OSError, EOFError, ValueError, struct.error)  # raised on a disconnection or a protocol violation


class MessageType(IntEnum):
    SET_CHUNK_SIZE = 1
    ACKNOWLEDGEMENT = 3
    ACK_WINDOW_SIZE = 5
    SET_PEER_BANDWIDTH = 6
    VIDEO = 9
    AMF3_COMMAND = 17
    METADATA = 18
    AMF0_COMMAND = 20


class RtmpMessage(NamedTuple):
    type_id: int
    timestamp_ms: int
    payload: bytes

    def parse_command(self) -> list[Any] | None:
        """Return the command's name, transaction ID and arguments, or None if the message is not a command."""
        if self.type_id not in (MessageType.AMF0_COMMAND, MessageType.AMF3_COMMAND):
            return None
        buffer = BytesIO(self.payload)
        buffer.seek(self.type_id == MessageType.AMF3_COMMAND)  # an AMF3 command is AMF0 after its first byte
        values = []
        while buffer.tell() < len(self.payload):
            values.append(read_amf_value(buffer))
        return values


@dataclass
class ChunkStream:
    """The incomplete message of a chunk stream, and the header fields that later chunks inherit."""

    type_id: int = 0
    message_length: int = 0
    timestamp_ms: int = 0
    timestamp_delta_ms: int = 0
    has_extended_timestamp: bool = False
    payload: bytearray = field(default_factory=bytearray)


class RtmpSession:
    """Call `read_publish_path`, then `reject_publisher` or `accept_publisher`.

    An accepted session is a file object that reads as a video-only FLV stream. It calls `on_video_packet` for each
    tag.
    """

    def __init__(self, connection: socket.socket, on_video_packet: Callable[[], None] = lambda: None) -> None:
        self.fps: float | None = None  # from the publisher's metadata
        self._connection = connection
        self._on_video_packet = on_video_packet
        self._reader = connection.makefile("rb")
        self._messages = self._read_messages()
        self._received_byte_count = 0
        self._is_accepted = False
        self._flv_buffer = BytesIO()

    def read_publish_path(self) -> bytes:
        """Complete the handshake, answer commands until `publish`, and return its path as APP/KEY."""
        if (version := self._read_exactly(1)) != b"\x03":
            raise ValueError(f"unsupported RTMP version {version[0]}")
        client_handshake = self._read_exactly(HANDSHAKE_BYTES)
        self._connection.sendall(b"\x03" + bytes(8) + os.urandom(HANDSHAKE_BYTES - 8) + client_handshake)
        self._read_exactly(HANDSHAKE_BYTES)
        app = b""
        while True:
            match next(self._messages).parse_command():
                case [b"connect", float(transaction_id), {b"app": bytes(app)}, *_]:
                    self._send_message(MessageType.ACK_WINDOW_SIZE, struct.pack(">I", ACK_WINDOW_BYTES))
                    self._send_message(MessageType.SET_PEER_BANDWIDTH, struct.pack(">IB", ACK_WINDOW_BYTES, 2))
                    self._send_message(MessageType.SET_CHUNK_SIZE, struct.pack(">I", 4096))  # one chunk per reply
                    status = {"level": "status", "code": "NetConnection.Connect.Success"}
                    self._send_command("_result", transaction_id, {"fmsVer": "FMS/3,0,1,123"}, status)
                case [b"createStream", float(transaction_id), *_]:
                    self._send_command("_result", transaction_id, None, MESSAGE_STREAM_ID)
                case [b"publish", _, _, bytes(key), *_]:
                    return b"/".join(filter(None, (app.strip(b"/"), key.strip(b"/"))))
                case [b"play", *_]:
                    raise ValueError("the client sent `play` instead of `publish`")

    def reject_publisher(self) -> None:
        self._send_status("error", "NetStream.Publish.BadName", "The stream key is wrong.")

    def accept_publisher(self) -> None:
        """Block until the first video message. The metadata precedes it, so `fps` is then set if it was declared."""
        self._is_accepted = True
        self._send_status("status", "NetStream.Publish.Start", "Publishing.")
        self._flv_buffer = BytesIO(FLV_HEADER + self._read_next_video_tag())

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes of FLV, or no bytes once the session has ended."""
        try:
            if not (data := self._flv_buffer.read(size)):
                self._flv_buffer = BytesIO(self._read_next_video_tag())
        except SESSION_ERRORS:
            return b""
        return data or self._flv_buffer.read(size)

    def close(self) -> None:
        self._reader.close()
        self._connection.close()

    def _read_next_video_tag(self) -> bytes:
        """Return the next video message as an FLV tag, and update `fps` from any metadata before it."""
        frame_rate_prefix = encode_amf_value("framerate")[1:] + b"\0"
        for type_id, timestamp_ms, payload in self._messages:
            # OBS sends HDR's colorInfo before the sequence header, and FFmpeg's probe would end on it. The bitstream
            # has the same colour tags.
            if type_id == MessageType.VIDEO and payload and payload[0] & VIDEO_METADATA_MASK != VIDEO_METADATA_BITS:
                self._on_video_packet()
                timestamp = (timestamp_ms % 2**31).to_bytes(4)
                tag = bytes([type_id]) + len(payload).to_bytes(3) + timestamp[1:] + timestamp[:1] + bytes(3) + payload
                return tag + len(tag).to_bytes(4)
            if type_id == MessageType.METADATA and (packed_fps := payload.partition(frame_rate_prefix)[2][:8]):
                (self.fps,) = struct.unpack(">d", packed_fps)
        raise EOFError

    def _read_messages(self) -> Iterator[RtmpMessage]:
        """Reassemble interleaved chunks into messages, and acknowledge the received bytes."""
        streams: dict[int, ChunkStream] = {}
        chunk_size = 128
        acknowledged_byte_count = 0
        while True:
            header_type, stream_id = divmod(self._read_exactly(1)[0], 64)
            if stream_id < 2:
                stream_id = 64 + int.from_bytes(self._read_exactly(stream_id + 1), "little")
            stream = streams.setdefault(stream_id, ChunkStream())
            if len(streams) > MAX_CHUNK_STREAMS:
                raise ValueError(f"more than {MAX_CHUNK_STREAMS} chunk streams")
            self._read_chunk_header(header_type, stream)
            stream.payload += self._read_exactly(min(chunk_size, stream.message_length - len(stream.payload)))
            if len(stream.payload) == stream.message_length:
                message = RtmpMessage(stream.type_id, stream.timestamp_ms, bytes(stream.payload))
                stream.payload = bytearray()
                if message.type_id == MessageType.SET_CHUNK_SIZE:
                    chunk_size = max(int.from_bytes(message.payload[:4]), 1)
                yield message
            if self._received_byte_count - acknowledged_byte_count > ACK_WINDOW_BYTES // 2:
                acknowledged_byte_count = self._received_byte_count
                self._send_message(MessageType.ACKNOWLEDGEMENT, struct.pack(">I", acknowledged_byte_count % 2**32))

    def _read_chunk_header(self, header_type: int, stream: ChunkStream) -> None:
        header = self._read_exactly((11, 7, 3, 0)[header_type])
        if header_type < 3:
            stream.timestamp_delta_ms = int.from_bytes(header[:3])
            stream.has_extended_timestamp = stream.timestamp_delta_ms == EXTENDED_TIMESTAMP_MARKER
            stream.payload = bytearray()
        if header_type < 2:
            stream.message_length = int.from_bytes(header[3:6])
            stream.type_id = header[6]
        if stream.has_extended_timestamp:
            stream.timestamp_delta_ms = int.from_bytes(self._read_exactly(4))
        if not stream.payload:  # the first chunk of a message; a type 0 header has an absolute timestamp
            stream.timestamp_ms = stream.timestamp_delta_ms + (stream.timestamp_ms if header_type else 0)

    def _read_exactly(self, byte_count: int) -> bytes:
        self._received_byte_count += byte_count
        if not self._is_accepted and self._received_byte_count > MAX_UNAUTHENTICATED_BYTES:
            raise ValueError(f"no key in the first {MAX_UNAUTHENTICATED_BYTES} bytes")
        data = self._reader.read(byte_count)
        if len(data) < byte_count:
            raise EOFError
        return data

    def _send_status(self, level: str, code: str, description: str) -> None:
        status = {"level": level, "code": code, "description": description}
        self._send_command("onStatus", 0, None, status, stream_id=MESSAGE_STREAM_ID)

    def _send_command(self, *values: AmfValue, stream_id: int = 0) -> None:
        self._send_message(MessageType.AMF0_COMMAND, b"".join(map(encode_amf_value, values)), stream_id)

    def _send_message(self, message_type: MessageType, payload: bytes, stream_id: int = 0) -> None:
        chunk_stream_id = 3 if message_type == MessageType.AMF0_COMMAND else 2
        header = bytes([chunk_stream_id, 0, 0, 0]) + len(payload).to_bytes(3) + bytes([message_type])
        self._connection.sendall(header + stream_id.to_bytes(4, "little") + payload)
