"""Small torch modules with known outputs."""

import torch
from torch import nn


class FunctionModule(nn.Module):
    """Returns `function(images)`, and keeps its latest input."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        self.images = images
        return self.function(images)


def create_constant_module(values):
    """Return a module that gives `values` for each image."""
    values = torch.as_tensor(values, dtype=torch.float32)
    return FunctionModule(lambda images: values.expand(len(images), *values.shape))
