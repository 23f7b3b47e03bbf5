from typing import Any, NamedTuple

import numpy as np
import torch

from streamer.runtime.tensors import StaticInputs, list_leaves, move_to_device


class Plan(NamedTuple):
    image: Any
    gains: dict[str, Any]
    state: Any
    name: str


def make_plan(seed, size=5):
    random = np.random.default_rng(seed)
    gains = {"scalar": np.array(random.random()), "mask": random.random(3) > 0.5, "empty": np.zeros((0, 2))}
    return Plan(random.integers(0, 256, (size, 3), np.uint8).T, gains, torch.full([2], float(seed)), "body")


def test_static_inputs_take_new_values_at_the_same_addresses():
    inputs = StaticInputs(make_plan(0), "cpu")
    buffers = list_leaves(inputs.arguments)[:-1]
    addresses = [buffer.data_ptr() for buffer in buffers]
    for seed in (1, 2):
        inputs.copy_from(make_plan(seed))
        torch.testing.assert_close(buffers, list_leaves(move_to_device(make_plan(seed), "cpu"))[:-1], rtol=0, atol=0)
    assert [buffer.data_ptr() for buffer in buffers] == addresses
    assert inputs.arguments.name == "body"


def test_the_signature_depends_on_shapes_and_plain_arguments_only():
    signature = StaticInputs.compute_signature(make_plan(0))
    assert signature == StaticInputs.compute_signature(make_plan(1))
    assert signature != StaticInputs.compute_signature(make_plan(0, size=6))
    assert signature != StaticInputs.compute_signature(make_plan(0)._replace(name="face"))
