"""Face Landmarker's networks with gradients."""

from typing import ClassVar

import torch
from torch import Tensor

from streamer.estimators.base import Outputs
from streamer.estimators.gradients import LinearObjective, VjpResult
from streamer.estimators.graphs.in_torch import TorchGraph
from streamer.estimators.mediapipe.blendshapes import LANDMARKS
from streamer.estimators.mediapipe.body import PRESENCE
from streamer.estimators.mediapipe.gradients import FaceNetwork
from streamer.estimators.mediapipe.networks import TfliteNetwork, forward_graph


class IrisFaceNetwork(FaceNetwork):
    """The 478-point face mesh network, which includes the irises."""

    size = 256, 256
    shapes: ClassVar = {0: (478 * 3, 1, 1), PRESENCE: (1, 1, 1)}


class BlendshapeFaceNetwork(IrisFaceNetwork):
    """Adds blendshapes, computed from the mesh in crop coordinates. The tracker uses frame coordinates instead."""

    def __init__(self, mesh: TfliteNetwork, blendshapes: TfliteNetwork, device: str) -> None:
        super().__init__(mesh.path, mesh.checksum, device)
        self._mesh = mesh
        self._blendshapes = TorchGraph(forward_graph(blendshapes.path, [0])).to(device)
        self._landmark_indices = torch.tensor(LANDMARKS, device=device)

    def __call__(self, crops: Tensor, /) -> Outputs:
        return self._add_blendshapes(super().__call__(crops))

    def vjp(self, crops: Tensor, objective: LinearObjective, *, exact: bool, heatmaps: bool) -> VjpResult:
        """Blendshapes are nonlinear in the mesh, so an extra forward pass gives the point at which to linearize."""
        mesh_outputs = self._predict_mesh(crops)
        assert mesh_outputs.face is not None and mesh_outputs.presence is not None
        with torch.enable_grad():
            leaves = mesh_outputs.face.requires_grad_(), mesh_outputs.presence.requires_grad_()
            outputs = self._add_blendshapes(mesh_outputs)
            face_gradient, presence_gradient = torch.autograd.grad(objective(outputs), leaves, materialize_grads=True)

        def compute_linearized_objective(outputs: Outputs) -> Tensor:
            assert outputs.face is not None and outputs.presence is not None
            return (outputs.face * face_gradient).sum() + (outputs.presence * presence_gradient).sum()

        result = super().vjp(crops, compute_linearized_objective, exact=exact, heatmaps=heatmaps)
        return result._replace(outputs=Outputs(*(None if output is None else output.detach() for output in outputs)))

    @torch.no_grad()
    def _predict_mesh(self, crops: Tensor) -> Outputs:
        if self.device != "cpu":
            return super().__call__(crops)
        rows = [map(torch.from_numpy, self._mesh.run(crop[None].contiguous().numpy())) for crop in crops]
        return self.decode(dict(zip(self.shapes, map(torch.cat, zip(*rows, strict=True)), strict=True)))

    def _add_blendshapes(self, outputs: Outputs) -> Outputs:
        assert outputs.face is not None
        millimetres = 1000 * outputs.face.index_select(1, self._landmark_indices)[..., :2]
        return outputs._replace(blendshapes=self._blendshapes.run_batch(millimetres)[0])
