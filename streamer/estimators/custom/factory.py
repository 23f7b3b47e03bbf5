"""An estimator built from the user's Python callable, which receives whole frames."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streamer.arrays import Rgb
from streamer.config.plugins import load_factory, wrap_user_code_errors
from streamer.errors import UserError
from streamer.estimators.base import Estimator, Tracker
from streamer.estimators.crops import compute_full_frame_crop
from streamer.estimators.custom.description import validate_description
from streamer.estimators.custom.joint_lists import JointList, parse_joint_list
from streamer.estimators.custom.pose_parser import PoseParser
from streamer.estimators.following import FollowingEstimator, merge_follower_pose
from streamer.estimators.wholebody.camera import unpack_parameters
from streamer.geometry import Box, Crop
from streamer.pose import PARTS, Pose

if TYPE_CHECKING:
    from streamer.estimators.custom.smplx_head import SmplxDecoder

SMPLX_ATTRIBUTES = "head", "rotation_6d", "flat_hand_mean", "axes"  # read as the description's keys


class _ValidatedModel:
    """Wraps one object that the factory returned, and validates its outputs."""

    def __init__(self, name: str, model: Any) -> None:
        if not callable(model):
            raise UserError(
                f"{name} returned a {type(model).__name__}. It must return an object that has `joint_names` "
                "and can be called with an RGB array."
            )
        if _is_torch_module(model) and not _has_declaration(model):
            raise UserError(
                f"{name} is a torch module, and needs a description: "
                "posedrift.ModuleEstimator(module, joint_names=..., size=(HEIGHT, WIDTH))."
            )
        self.name = name
        self.model = model
        self.is_2d = getattr(model, "unit", None) == "px"
        declared_parts = getattr(model, "parts", ("body",))
        declared_parts = [declared_parts] if isinstance(declared_parts, str) else declared_parts
        if (
            not isinstance(declared_parts, list | tuple | set)
            or not declared_parts
            or any(part not in PARTS for part in declared_parts)
        ):
            raise UserError(f"The `parts` of {name} must list some of {', '.join(PARTS)}.")
        self.decoder: SmplxDecoder | None = None
        if _declares_smplx_head(model):
            from streamer.estimators.custom import smplx_head

            keys = {key: getattr(model, key) for key in SMPLX_ATTRIBUTES if hasattr(model, key)}
            self.decoder = smplx_head.SmplxDecoder(validate_description(keys, name), declared_parts, name)
            self.is_2d = False
            self.joints = self.decoder.joints
            self.parts = self.joints.parts
            self._parser = PoseParser(name, self.joints.names, self.parts, False, None)
            return
        self.joints = (
            parse_joint_list(getattr(model, "joint_names", None), name) if "body" in declared_parts else JointList(())
        )
        is_list_complete = self.joints.parts not in ((), ("body",))
        self.parts = self.joints.parts if is_list_complete else tuple(part for part in PARTS if part in declared_parts)
        unit_hint = (
            "Return pixels of the image." if self.is_2d else "Return metres, or set `unit = 'px'` for 2D points."
        )
        self._parser = PoseParser(name, self.joints.names, self.parts, self.is_2d, unit_hint, (2, 3))

    def __call__(self, rgb: Rgb, crop: Crop) -> Pose | None:
        size = max(round(crop.height), 1), max(round(crop.width), 1)
        # Always pass a copy, since the model may modify its input.
        image = rgb.copy() if crop == compute_full_frame_crop(rgb) else crop.cut(rgb, size, repeat_edge=True)
        with wrap_user_code_errors(f"{self.name} failed on a frame"):
            output = self.model(image)
        if output is None:
            return None
        if self.decoder:
            parameters, points = self.decoder.decode_values(output, self._parser.parse_numbers)
            pose = self._parser.parse_pose(self.joints.split_first(points), rgb, crop, size)
            return pose and replace(pose, smplx=unpack_parameters(parameters[0], crop))
        if not isinstance(output, Mapping) and self.joints.face_point_count:
            points = self._parser.parse_array("joints", output, (self.joints.point_count, 2 if self.is_2d else 3))
            output = self.joints.split_first(points[None])
        return self._parser.parse_pose(output if isinstance(output, Mapping) else {"joints": output}, rgb, crop, size)


class FactoryEstimator(FollowingEstimator):
    """Gives each tracker its own instance of the model, which may be stateful."""

    chooses_person = False  # the model selects the person itself
    metered = True  # each call may be a request that costs time or money

    def __init__(self, name: str, create_model: Callable[[], Any], first_model: Any, device: str) -> None:
        self.name = self.family = name
        self.device = device
        self.checksums = {}
        self._create_model = create_model
        self._model = _ValidatedModel(name, first_model)
        self.joint_names = self._model.joints.names
        self.parts = self._model.parts
        self.unit = "px" if self._model.is_2d else "mm"
        self.borrows_tracker = bool(self.joint_names)
        if decoder := self._model.decoder:
            self.checksums |= decoder.checksums
            self.notice = decoder.log_notice()

    def tracker(self, *, body_only: bool = False) -> Tracker:
        model = _ValidatedModel(self.name, self._create_model())
        if not self.borrows_tracker:
            return lambda rgb, time_s: model(rgb, compute_full_frame_crop(rgb))
        follow = self.create_follower()
        return lambda rgb, time_s: merge_follower_pose(model(rgb, compute_full_frame_crop(rgb)), follow(rgb, time_s))

    def locate(self, rgb: Rgb, box: Box) -> Crop:
        return compute_full_frame_crop(rgb)

    def estimate(self, rgb: Rgb, crop: Crop) -> Pose | None:
        return self._model(rgb, crop)


def load_factory_estimator(spec: str, device: str) -> Estimator:
    """Load the estimator of `spec`, which is `module:factory` or `FILE.py:factory`."""
    return create_from_factory(spec, load_factory(spec), device)


def create_from_factory(name: str, factory: Callable[..., Any], device: str) -> Estimator:
    """Call `factory` and wrap its result. An `Estimator` is returned unvalidated, with its tracker and gradients."""

    def create_model() -> Any:
        with wrap_user_code_errors(f"{name} failed"):
            return factory(device=device) if "device" in inspect.signature(factory).parameters else factory()

    first_model = create_model()
    return (
        first_model if isinstance(first_model, Estimator) else FactoryEstimator(name, create_model, first_model, device)
    )


def create_from_object(model_or_factory: Any, device: str) -> Estimator:
    """Create an estimator from a factory, or from a model instance that all streams then share."""
    name = getattr(model_or_factory, "__name__", type(model_or_factory).__name__)
    is_model = (
        not callable(model_or_factory) or _is_torch_module(model_or_factory) or _has_declaration(model_or_factory)
    )
    return create_from_factory(
        name,
        (lambda: model_or_factory) if is_model and not isinstance(model_or_factory, type) else model_or_factory,
        device,
    )


def _has_declaration(model: Any) -> bool:
    return hasattr(model, "joint_names") or hasattr(model, "parts") or _declares_smplx_head(model)


def _declares_smplx_head(model: Any) -> bool:
    """A torch module's `head` is often a layer, so only a string counts."""
    return isinstance(head := getattr(model, "head", None), str) and head.lower() == "smplx"


def _is_torch_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)
