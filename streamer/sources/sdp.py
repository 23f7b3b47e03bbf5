"""Reads and edits the codec parameters in a session description (SDP)."""

import re

H264_BASELINE_PARAMETERS = "packetization-mode=1;profile-level-id=42e01f"


def parse_format_parameters(sdp: str, codec_pattern: str) -> dict[str, str]:
    """Map each payload type whose codec matches the regex `codec_pattern` to its fmtp parameters, or to ""."""
    parameters = dict(re.findall(r"(?m)^a=fmtp:(\d+) ([^\r\n]*)", sdp))
    payload_types = re.findall(rf"(?im)^a=rtpmap:(\d+) (?:{codec_pattern})/", sdp)
    return {payload_type: parameters.get(payload_type, "") for payload_type in payload_types}


def replace_format_parameters(sdp: str, parameters: dict[str, str]) -> str:
    """Return `sdp` with new fmtp lines for those of its payload types that are keys of `parameters`."""
    lines = []
    for line in sdp.splitlines():
        attribute, _, payload_type = line.partition(" ")[0].partition(":")
        if attribute != "a=fmtp" or payload_type not in parameters:
            lines.append(line)
        if attribute == "a=rtpmap" and payload_type in parameters:
            lines.append(f"a=fmtp:{payload_type} {parameters[payload_type]}")
    return "".join(f"{line}\r\n" for line in lines)


def has_simulcast_layers(sdp: str) -> bool:
    """Return whether `sdp` lists more than one simulcast layer (RFC 8853)."""
    return re.search(r"(?m)^a=simulcast:.*;", sdp) is not None


def adapt_offer_for_aiortc(offer: str) -> str:
    """Return `offer` with a valid BUNDLE group, and with every H.264 profile declared as Baseline.

    aiortc negotiates only the profile that it can encode, but FFmpeg decodes all of them.
    """
    media_ids = " ".join(re.findall(r"(?m)^a=mid:(\w+)", offer))
    # ffmpeg 8.0 bundles an audio section even if the offer has none.
    offer = offer.replace("a=group:BUNDLE 0 1\r", f"a=group:BUNDLE {media_ids}\r")
    parameters = dict.fromkeys(parse_format_parameters(offer, "H264"), H264_BASELINE_PARAMETERS)
    return replace_format_parameters(offer, parameters)
