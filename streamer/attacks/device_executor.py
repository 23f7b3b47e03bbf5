"""Runs a frame on the torch device: upload, the attack's computation, the budget and YUV. On CUDA that is one graph."""

from typing import Any

import cv2
import numpy as np
from torch import Tensor

from streamer.arrays import Array, Rgb
from streamer.attacks import vae_files
from streamer.attacks.base import Attack
from streamer.attacks.budget import Budget
from streamer.attacks.compositor import Compositor
from streamer.attacks.context import AttackContext, DeviceFunction
from streamer.attacks.executor import AttackExecutor, AttackSetup
from streamer.attacks.frames import Observation
from streamer.attacks.grid import Grid
from streamer.attacks.grid_perturbation import GridPerturbation
from streamer.attacks.threat_model import ThreatModel
from streamer.attacks.vae import Vae
from streamer.errors import UserError
from streamer.pose import Part
from streamer.relay.colour import convert_tensor_to_yuv_planes
from streamer.runtime.cuda import capture_cuda_graph, exclude_capture


def compute_frame(
    compute: DeviceFunction, frame: Tensor, compositor: Compositor, inputs: Any
) -> tuple[Tensor, Tensor | None, Any]:
    """Return the perturbed frame (H, W, 3), its YUV planes unless the host converts it, and the result of `compute`."""
    values, result = compute(frame, compositor, inputs)
    perturbed = compositor.composite(frame, values)
    has_even_size = not (perturbed.shape[0] % 2 or perturbed.shape[1] % 2)
    return (
        perturbed,
        convert_tensor_to_yuv_planes(perturbed) if has_even_size and not perturbed.is_cpu else None,
        result,
    )


class DeviceExecutor(AttackExecutor):
    """Executes the `FramePlan` that an attack's planner returns for each frame."""

    def __init__(self, attack: Attack, setup: AttackSetup) -> None:
        config = setup.config
        threat_model = ThreatModel(setup, setup.parts if attack.is_guided else ())
        super().__init__(_select_reachable_parts(threat_model, setup) if attack.is_guided else setup.parts)
        self.counter = threat_model.counter
        self.surrogates = threat_model.surrogates
        self.checksums = {name: value for surrogate in self.surrogates for name, value in surrogate.checksums.items()}
        self._device = setup.device
        self._is_bounded = attack.is_bounded(config)
        vae = setup.vae or Vae(config, setup.device)
        if attack.uses_vae(config):
            vae.load()
            self.checksums[vae_files.REPOSITORY] = vae_files.CHECKSUM
            if setup.device == "cpu" and not setup.is_live:
                self.preparation_notice = "Computing the VAE's initial perturbation, which takes seconds on a CPU"
        random = np.random.default_rng(config.seed)
        self._plan_frame = attack.create_planner(
            AttackContext(config, setup.goal, threat_model, vae, random, setup.is_live)
        )
        self._frame_functions = {
            enabled: capture_cuda_graph(compute_frame, setup.device, enabled=enabled) for enabled in (False, True)
        }

    def perturb_frame(self, observation: Observation, budget: Budget) -> tuple[Rgb, Array | None]:
        rgb, yuv, _ = self._execute_frame(observation, budget)
        return rgb, yuv

    def compute_perturbation(self, observation: Observation, budget: Budget) -> GridPerturbation | None:
        rgb, _, grids = self._execute_frame(observation, budget)
        return GridPerturbation(cv2.subtract(rgb, observation.rgb, dtype=cv2.CV_8S), grids) if grids else None

    def _execute_frame(self, observation: Observation, budget: Budget) -> tuple[Rgb, Array | None, list[Grid]]:
        with exclude_capture():
            if not (plan := self._plan_frame(observation)):
                return observation.rgb, None, []
            frame_size = observation.rgb.shape[0], observation.rgb.shape[1]
            compositor = Compositor.from_grids(
                plan.grids, frame_size, budget if self._is_bounded else None, self._device
            )
            frame_function = self._frame_functions[plan.is_capturable]
            perturbed, yuv, result = frame_function(plan.compute, observation.rgb, compositor, plan.inputs)
            rgb = perturbed.cpu().numpy()
            plan.store_result(result)
            return rgb, None if yuv is None else yuv.cpu().numpy(), plan.grids


def _select_reachable_parts(threat_model: ThreatModel, setup: AttackSetup) -> tuple[Part, ...]:
    """Return the goal's parts for which there are gradients. Raise UserError if the goal cannot be pursued."""
    name = setup.estimator.name
    reachable = tuple(part for part in setup.parts if part in threat_model.parts)
    missing = [part for part in setup.parts if part not in reachable]
    if missing and not (setup.allows_subset and reachable):
        if setup.access == "white":
            raise UserError(f"{name} has no gradients for the {missing[0]}. Use --access query.")
        raise UserError(
            f"Under {setup.access} access, no surrogate has a network for the {missing[0]} that differs from "
            f"{name}'s own. Name one with --surrogates, or use --access white."
        )
    models = threat_model.models
    if setup.goal.needs_presence and not all(model.has_own_crops for model in models):
        raise UserError(f"{models[0].estimator.name} always gives hands, so they cannot be hidden. Use --goal hands.")
    return reachable
