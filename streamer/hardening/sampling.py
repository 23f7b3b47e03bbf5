"""Draws batches of augmented crops, ahead of the training steps that use them."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from streamer.estimators.base import Network
from streamer.hardening.augment import sample_augmented_pair
from streamer.hardening.dataset import Clip
from streamer.runtime.devices import count_cores

PHOTO_WEIGHT = 4  # the sampling weight of a photo, which is more informative than a video frame


def sample_crops(clips: Sequence[Clip], network: Network, count: int, rng: np.random.Generator) -> Tensor:
    """Return `count` augmented crops (count, 3, H, W), from 0 to 1, as consecutive pairs."""
    clip_weights = np.array([len(clip.samples) * (1 if clip.is_video else PHOTO_WEIGHT) for clip in clips])
    clip_indices = rng.choice(len(clips), count // 2, p=clip_weights / clip_weights.sum()).tolist()
    crops = np.concatenate([sample_augmented_pair(clips[index].samples, network, rng) for index in clip_indices])
    return torch.from_numpy(crops).permute(0, 3, 1, 2) / 255


class BatchPrefetcher:
    """Augments one batch per core in background threads. A batch depends only on `seed`, its index and its size."""

    def __init__(self, clips: Sequence[Clip], network: Network, seed: int) -> None:
        self._clips = clips
        self._network = network
        self._seed = seed
        self._thread_count = count_cores()
        self._executor = ThreadPoolExecutor(self._thread_count, "augmentation")
        self._futures: dict[int, Future[Tensor]] = {}

    def get_batch(self, batch_index: int, batch_size: int) -> Tensor:
        """Return the crops of one batch, as `sample_crops` does, and start on those that follow it."""
        self._futures = {
            index: self._futures.get(index) or self._submit_batch(index, batch_size)
            for index in range(batch_index, batch_index + self._thread_count + 1)
        }
        return self._futures[batch_index].result()

    def _submit_batch(self, batch_index: int, batch_size: int) -> Future[Tensor]:
        rng = np.random.default_rng([self._seed, batch_index])
        return self._executor.submit(sample_crops, self._clips, self._network, batch_size, rng)
