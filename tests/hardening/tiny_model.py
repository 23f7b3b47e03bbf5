"""A model with two weights and its videos. One weight tracks a blob, and only attacks excite the other."""

import numpy as np
import torch
import yaml

import posedrift
from streamer.estimators.crops import compute_full_frame_crop
from tests.estimators.graphs.modules import SIZE, export
from tests.sources.clips import write_clip

HEIGHT, WIDTH = SIZE


class BlobTracker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        window = torch.hann_window(HEIGHT)[:, None] * torch.hann_window(WIDTH)
        stripes = window * torch.sin(torch.arange(HEIGHT) * torch.pi / 4)[:, None]
        self.register_buffer("filters", torch.stack([2 * torch.linspace(-1, 1, WIDTH).expand(SIZE), 120 * stripes]))
        self.register_buffer("template", torch.tensor([(x, y / 10, 0.1) for y in range(6) for x in (0.2, -0.2)]))
        self.register_buffer("direction", (torch.arange(12) < 6)[:, None] * torch.tensor([0.0, 0.0, 1.0]))
        self.head = torch.nn.Linear(2, 1, bias=False)
        torch.nn.init.ones_(self.head.weight)

    def forward(self, image):
        features = (image.mean(1, keepdim=True) * self.filters).mean((2, 3))
        return self.template + self.direction * self.head(features)[:, None]


def create_full_frame_tracker(estimator, *, body_only=False):
    """Replace `DescribedEstimator.tracker`, whose MediaPipe follower finds nobody in the videos."""
    return lambda rgb, time_s: estimator.estimate(rgb, compute_full_frame_crop(rgb))


def write_model(path):
    path.with_suffix(".yaml").write_text(yaml.safe_dump({"joint_names": list(posedrift.LIMBS), "crop": "frame"}))
    return export(BlobTracker(), path)


def write_blob_video(path, phase):
    rows, columns = np.indices(SIZE)
    centers = WIDTH / 2 + 14 * np.sin(np.arange(12) / 2 + phase)
    images = [90 + 120 * np.exp(-((columns - x) ** 2 + (rows - HEIGHT / 2) ** 2) / 200) for x in centers]
    return write_clip(path, [np.dstack([image] * 3).astype(np.uint8) for image in images])
