"""Starts RTMP and WHIP publishers as subprocesses. Run as a script, this file is the WHIP publisher."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count, cycle
from pathlib import Path

import av
import numpy as np
import pytest
from aiortc.rtcdtlstransport import generate_certificate
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


@contextmanager
def start_process(*command):
    with subprocess.Popen([*map(str, command)], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def start_rtmp_publisher(clip, url, *options):
    """Publish the video of `clip` in a loop without re-encoding, with a sine tone as audio."""
    ffmpeg = shutil.which("ffmpeg") or pytest.skip("needs ffmpeg: run scripts/install_test_programs.sh")
    inputs = ["-re", "-stream_loop", -1, "-i", clip, "-f", "lavfi", "-i", "sine", "-map", "0:v", "-map", "1:a"]
    return start_process(ffmpeg, "-v", "error", *inputs, "-c:v", "copy", "-c:a", "aac", *options, "-f", "flv", url)


def start_whip_publisher(clip, url):
    """Publish `clip` in a loop as High-profile H.264 with Opus audio, using the FFmpeg in PyAV's wheel."""
    return start_process(sys.executable, __file__, clip, url)


def _publish_whip(clip, url):
    key = ec.generate_private_key(ec.SECP256R1())
    pem_path = Path(clip).with_suffix(".pem")
    private_key_pem = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    pem_path.write_bytes(generate_certificate(key).public_bytes(PEM) + private_key_pem)
    with av.open(clip) as container:
        images = [image.to_ndarray(format="rgb24") for image in container.decode(video=0)]
    options = {"cert_file": str(pem_path), "key_file": str(pem_path), "handshake_timeout": "30000"}
    with av.open(url, "w", format="whip", container_options=options) as container:
        encoder_options = {"profile": "high", "preset": "superfast", "tune": "zerolatency", "g": "10", "threads": "1"}
        video = container.add_stream("libx264", rate=25, options=encoder_options)
        video.cctx.height, video.cctx.width = images[0].shape[:2]
        audio = container.add_stream("libopus", rate=48000, layout="stereo")
        for index, rgb in zip(count(), cycle(images)):
            image = av.VideoFrame.from_ndarray(rgb, format="rgb24")
            audio_frame = av.AudioFrame.from_ndarray(np.zeros((1, 2 * 1920), np.int16), format="s16", layout="stereo")
            image.pts = index
            audio_frame.pts = index * 1920
            audio_frame.sample_rate = 48000
            container.mux(video.encode(image) + audio.encode(audio_frame))
            time.sleep(1 / 25)


if __name__ == "__main__":
    _publish_whip(*sys.argv[1:])
