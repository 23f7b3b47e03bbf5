"""The estimator interface. Inference does not import torch if ONNX Runtime is installed."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, Self

from streamer.arrays import Rgb
from streamer.errors import UserError
from streamer.estimators.person import PersonChoice
from streamer.geometry import Box, Crop, Size
from streamer.pose import Part, Pose

if TYPE_CHECKING:
    from torch import Tensor

Tracker = Callable[[Rgb, float], Pose | None]  # called with one stream's frames in order, and their times in s


class Outputs(NamedTuple):
    """A network's outputs for N crops: metres in the crop's axes, or input pixels for a 2D estimator."""

    joints: Tensor | None = None  # (N, J, 3), in the order of the estimator's `joint_names`
    parameters: Tensor | None = None  # (N, 179): `SmplxParameters` flattened in field order
    hands: Tensor | None = None  # (N, 2, 21, 3), left first; (N, 1, 21, 3) from a network for one hand
    face: Tensor | None = None  # (N, F, 3)
    presence: Tensor | None = None  # (N,): logit of the part being present in the crop
    blendshapes: Tensor | None = None  # (N, B), in the order of `Pose.blendshapes`
    heatmaps: Tensor | None = None  # (N, J, h, w) logits over the whole input, from a network that `has_heatmaps`
    screen_hands: Tensor | None = None  # as `hands`: a second estimate, from the image landmarks


class Network(Protocol):
    """The differentiable part of an estimator."""

    size: Size
    repeat_edge: bool  # see `Crop.cut`; an optional attribute `padding_level` is passed there too

    def __call__(self, crops: Tensor, /) -> Outputs:
        """Run the network on `crops`: (N, 3, *size), RGB from 0 to 1, on the estimator's device."""


class Estimator(ABC):
    """A stateless pose estimator. State from earlier frames is kept only in its trackers."""

    name: str
    family: str  # estimators of one family share a design and training data
    joint_names: tuple[str, ...]
    device: str  # the device in use, "cpu" or "cuda", which can differ from the requested one
    checksums: dict[str, str]  # weight file name to SHA-256
    parts: tuple[Part, ...] = ("body",)  # the parts that its poses can contain
    unit: Literal["mm", "px"] = "mm"  # the unit of drift; px for a 2D estimator
    chooses_person = False  # whether its trackers follow the choice in `person`
    notice: str | None = None  # a sentence on a substitution that affects all of its results
    person = PersonChoice()

    def following(self, person: PersonChoice | str | None) -> Self:
        """Return a copy for one video whose trackers all follow the same person. It shares the networks.

        Args:
            person: A `PersonChoice`, a value of `--person`, or None for the first person detected.

        Raises:
            UserError: A person is specified, but `chooses_person` is False.
        """
        person = person if isinstance(person, PersonChoice) else PersonChoice(person)
        if person.choice is None and self.person.choice is None:
            return self
        if not self.chooses_person:
            raise UserError(f"{self.name} does not support choosing a person. Leave out --person, or crop the video.")
        estimator = copy.copy(self)
        estimator.person = person
        return estimator

    @abstractmethod
    def tracker(self, *, body_only: bool = False) -> Tracker:
        """Create a tracker with fresh state. With `body_only`, it may omit hands and face."""

    @abstractmethod
    def locate(self, rgb: Rgb, box: Box) -> Crop | None:
        """Compute this estimator's crop for a person.

        Args:
            rgb: The frame, (height, width, 3) uint8.
            box: The person's bounding box, in frame pixels.

        Returns:
            The crop, or None if no person is found.
        """

    @abstractmethod
    def estimate(self, rgb: Rgb, crop: Crop) -> Pose | None:
        """Estimate the pose in one crop, without tracking.

        Args:
            rgb: The frame, (height, width, 3) uint8.
            crop: The region to estimate from, in frame pixels.

        Returns:
            The pose, or None if the crop contains no person.
        """

    def estimate_like(self, rgb: Rgb, pose: Pose) -> Pose | None:
        """Estimate all parts in `rgb` from the same body, hand and face crops as `pose`."""
        return self.estimate(rgb, pose.crop)

    def predict_crops(self, pose: Pose) -> Pose:
        """Return `pose` with the hand and face crops that a tracker would derive from it for the next frame.

        A pose's own crops come from the previously tracked frame, so they lag if only some frames are tracked.
        """
        return pose

    @property
    def has_gradients(self) -> bool:
        """Whether the estimator has a differentiable network. Does not load it."""
        return type(self).network is not Estimator.network or type(self).networks is not Estimator.networks

    def network(self) -> Network | None:
        """Return the differentiable network that takes `Pose.crop`, or None. Override it to provide gradients."""
        return None

    def networks(self) -> dict[Part, Network]:
        """Return the differentiable network of each part.

        Override it if hands or face have separate networks, which take `Pose.hand_crops` and `Pose.face_crop`.
        """
        network = self.network()
        return dict.fromkeys(self.parts, network) if network else {}
