"""A factory around your own HTTP service: posedrift run --estimator examples/my_service.py:MyService

It posts each frame to POSE_SERVICE_URL and expects this response, in metres, with null for whatever is not in view:

    {"joints": [[x, y, z], ...], "hands": [left, right], "face": [[x, y, z], ...], "blendshapes": {"jawOpen": 0.1}}

A hand is 21 points. A service that leaves out hands and face is tested on the body alone.
"""

import os

import cv2
import httpx


class MyService:
    parts = ("body", "hands", "face")
    joint_names = tuple(
        f"{side}_{joint}"
        for joint in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    )

    def __init__(self):
        self.url = os.environ["POSE_SERVICE_URL"]
        token = os.environ.get("POSE_SERVICE_TOKEN")
        self.client = httpx.Client(headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=30)

    def __call__(self, rgb):
        _, png = cv2.imencode(".png", rgb[..., ::-1])  # lossless: JPEG would add a defense that you may not have
        response = self.client.post(self.url, content=png.tobytes(), headers={"Content-Type": "image/png"})
        if not response.is_success:
            raise RuntimeError(f"the service answered {response.status_code} {response.reason_phrase}")
        payload = response.json()
        return {key: payload.get(key) for key in ("joints", "hands", "face", "blendshapes")}
