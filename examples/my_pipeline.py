"""A full estimator, with its own tracker and gradients: posedrift run --estimator examples/my_pipeline.py:MyPipeline

MediaPipe's lite variant stands in for your detector and your network.
"""

import numpy as np
import torch

import posedrift


class MyNetwork:
    """The differentiable part, through which an attack takes its gradients."""

    size = (256, 256)  # the height and width of the input
    repeat_edge = True  # outside the frame, a crop repeats the edge pixels

    def __init__(self, model):
        self.model = model

    def __call__(self, crops):
        """Map (N, 3, 256, 256) RGB from 0 to 1 to (N, J, 3) joints in meters, and (N,) presence logits."""
        outputs = self.model(crops)
        return posedrift.Outputs(joints=outputs.joints, presence=outputs.presence)


class MyPipeline(posedrift.Estimator):
    name = "my-pipeline"
    family = "mediapipe"

    def __init__(self, device="cpu"):
        self.detector = posedrift.load_estimator("mediapipe-lite", device)
        self.joint_names = self.detector.joint_names
        self.device = self.detector.device
        self.checksums = self.detector.checksums
        self.body_network = MyNetwork(self.detector.network())

    def tracker(self, *, body_only=False):
        """Return the function that processes one stream. It holds all the state that passes between frames."""
        track_person = self.detector.tracker(body_only=True)

        def track(rgb, time_s):
            person = track_person(rgb, time_s)
            return None if person is None else self.estimate(rgb, person.crop)

        return track

    def locate(self, rgb, box):
        """Return the network's crop for the person in `box`, or None."""
        return self.detector.locate(rgb, box)

    def estimate(self, rgb, crop):
        """Return the pose in `crop`, or None if it contains no person."""
        image = crop.cut(rgb, MyNetwork.size, repeat_edge=MyNetwork.repeat_edge)
        with torch.no_grad():
            outputs = self.body_network(torch.from_numpy(image).to(self.device).permute(2, 0, 1)[None] / 255)
        corner_offset = np.array([crop.width, crop.height]) / 2
        center = np.array([crop.x, crop.y])
        box = posedrift.Box(*(center - corner_offset), *(center + corner_offset)).clip_to_frame(rgb.shape[:2])
        if outputs.presence[0] < 0 or not box.area:
            return None
        return posedrift.Pose(
            joint_names=self.joint_names,
            joints=outputs.joints[0].cpu().numpy() @ crop.rotation.T,  # from the crop's axes to the camera's
            visible=np.ones(len(self.joint_names), bool),
            box=box,  # the budget is relative to this area, so use a tight box if your model gives 2D points
            crop=crop,
        )

    def network(self):
        return self.body_network
