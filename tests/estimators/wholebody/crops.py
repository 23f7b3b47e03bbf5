import numpy as np
import torch


def create_seeded_crops(count, size):
    """Return coloured blocks with fine noise. A smaller batch is a prefix of a larger one."""
    height, width = size
    crops = []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        blocks = rng.random((3, 8, 6)).repeat(height // 8, 1).repeat(width // 6, 2)
        crops.append(0.8 * blocks + 0.2 * rng.random((3, height, width)))
    return torch.tensor(np.stack(crops), dtype=torch.float32)
