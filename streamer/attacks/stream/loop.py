"""The `stream` attack's loop for one frame: warp, initialize, compute the gradient, step, project.

Nothing here modifies its arguments or reads a tensor's value, unless the estimator must be queried or a defense filters
on the host. A frame can therefore be one CUDA graph, with one branch for each network.
"""

from collections.abc import Sequence
from functools import partial
from itertools import cycle, zip_longest
from typing import Any

import torch
from torch import Tensor

from streamer.attacks import image_ops
from streamer.attacks.compositor import Compositor
from streamer.attacks.context import AttackContext
from streamer.attacks.frames import Observation
from streamer.attacks.model_input import FilteredFrame, ModelInput, has_filter
from streamer.attacks.projection import compute_window_gains, sum_squared_channels
from streamer.attacks.stream.plan import PartLimits, PartPlan, PartResult, PerturbationState, StepPlan
from streamer.estimators.base import Outputs
from streamer.goals.base import Goal, Keypoints
from streamer.pose import Part
from streamer.runtime.cuda import run_on_parallel_streams
from streamer.runtime.tensors import map_leaves, move_to_device

CHROMA_WEIGHT = 0.75  # of the gradient's colour component, because a perturbation becomes visible in colour first
INITIALIZATION_STEP_SIZE = 0.4  # along a later initialization, as a fraction of the norm
PartKeypoints = dict[Part, Keypoints]
Responses = dict[Part, tuple[Keypoints, Keypoints]]  # the estimator's keypoints in the perturbed and the clean frame


def optimize_frame(
    context: AttackContext[Any],
    frame: Tensor,
    compositor: Compositor,
    plans: list[PartPlan],
    observation: Observation | None = None,
) -> tuple[list[Tensor], list[PartResult]]:
    """Refine each network's perturbation on one frame.

    Args:
        context: The goal and the threat model.
        frame: The clean frame (H, W, 3).
        compositor: Adds the perturbations to the frame.
        plans: One for each network whose parts are in view.
        observation: Needed under `query` access.

    Returns:
        For each plan, the perturbation's values (N, 3, h, w) in 8-bit levels, and its result.
    """
    threat_model = context.threat_model
    defense = threat_model.defense
    exact = threat_model.access == "white"
    states = run_on_parallel_streams([partial(warp_and_initialize, plan) for plan in plans], threat_model.device)
    results = [
        PartResult(state, [], {part: [] for part in plan.clean}) for state, plan in zip(states, plans, strict=True)
    ]

    def get_values() -> list[Tensor]:
        return [result.state.values for result in results]

    for query_steps in zip_longest(*(plan.queries for plan in plans), fillvalue=None):
        indices = [index for index, steps in enumerate(query_steps) if steps]
        keypoints: dict[int, PartKeypoints] = {}
        for steps in zip(*filter(None, query_steps), strict=True):
            filtered: Sequence[FilteredFrame | None] = [None]
            if defense and has_filter(defense):
                perturbed = compositor.composite(frame, get_values())
                sample_count = context.config.sample_count
                filtered = [FilteredFrame.from_frame(perturbed, defense, context.random) for _ in range(sample_count)]
            branches = [
                partial(take_step, frame, results[index], plans[index], step, filtered, exact=exact)
                for index, step in zip(indices, steps, strict=True)
            ]
            for index, outcome in zip(indices, run_on_parallel_streams(branches, threat_model.device), strict=True):
                results[index], keypoints[index] = outcome
        responses: Responses = {}
        if observation and threat_model.access == "query":
            responses = _query_estimator(context, compositor.composite(frame, get_values()), observation)
        for index in indices:
            results[index] = record_displacements(
                results[index], plans[index], context.goal, keypoints[index], responses
            )
    return get_values(), results


def warp_and_initialize(plan: PartPlan) -> PerturbationState:
    """Warp the perturbation to this frame, and initialize its new crops.

    An existing crop takes only the component of a later initialization that its last gradient favours.
    """
    values = image_ops.resample(plan.state.values, plan.source_positions)
    if plan.initialization is not None:
        direction = _normalize(plan.initialization)
        slope = (direction * plan.state.gradient).sum((1, 2, 3), keepdim=True)
        values = values + INITIALIZATION_STEP_SIZE * plan.limits.norm * slope * direction
        values = torch.lerp(values, direction, plan.is_new)
    return plan.state._replace(values=project_to_limits(values, plan.limits))


def take_step(
    frame: Tensor,
    result: PartResult,
    plan: PartPlan,
    step: StepPlan,
    filtered: Sequence[FilteredFrame | None],
    *,
    exact: bool,
) -> tuple[PartResult, PartKeypoints]:
    """Take one projected step along the models' summed, normalized gradients.

    The inputs of `step` take the samples of the defense in `filtered` in turn.

    Returns:
        The updated result, and the first model's keypoints before the step.
    """
    state = result.state
    keypoints, gradients, tracking = zip(
        *(
            compute_gradient(frame, state, plan, model_input, sample, exact=exact)
            for model_input, sample in zip(step.inputs, cycle(filtered))
        ),
        strict=True,
    )
    gradient = sum(map(_normalize, gradients[1:]), _normalize(gradients[0]))
    gradient_norms = [*result.gradient_norms, gradient.norm()]
    gradient = gradient.nan_to_num(0, 0, 0)
    gradient = _normalize(gradient.mean(1, keepdim=True).lerp(gradient, CHROMA_WEIGHT))
    values = project_to_limits(state.values + step.size * plan.limits.norm * gradient, plan.limits)
    state = state._replace(values=values, gradient=gradient)
    return PartResult(state, gradient_norms, result.scores, tracking[0]), keypoints[0]


def compute_gradient(
    frame: Tensor,
    state: PerturbationState,
    plan: PartPlan,
    model_input: ModelInput,
    filtered: FilteredFrame | None,
    *,
    exact: bool,
) -> tuple[PartKeypoints, Tensor, tuple[Tensor, ...]]:
    """Return one model's keypoints, the subgoals' gradient (N, 3, h, w) and the model's tracking outputs.

    The subgoals are linearized at the average displacement. Their gradient with respect to the outputs is then known
    in advance, so that the network's forward and backward passes can be one graph.
    """
    model = model_input.model
    transform = model_input.transform

    def decode_parts(outputs: Outputs) -> PartKeypoints:
        return {part: model.decode_keypoints(outputs, transform, clean) for part, clean in plan.clean.items()}

    def score_subgoals(outputs: Outputs) -> Tensor:
        scores = [
            plan.subgoals[part].score(
                _linearize(keypoints, plan.clean[part], state.displacements[part]), plan.clean[part]
            )
            for part, keypoints in decode_parts(outputs).items()
        ]
        return torch.stack(scores).sum()

    with torch.enable_grad():
        values = state.values.detach().requires_grad_()
        levels = model_input.compute_levels(frame, values, filtered)
        vjp = model.compute_vjp(levels, transform, score_subgoals, exact=exact and transform.heatmap_positions is None)
        # A scalar is differentiated because, given `grad_outputs`, torch spends seconds importing sympy.
        (gradient,) = torch.autograd.grad((levels * vjp.gradient).sum(), values)
        return decode_parts(vjp.outputs), gradient, vjp.tracking


def project_to_limits(values: Tensor, limits: PartLimits) -> Tensor:
    """Scale `values` (N, 3, h, w) to the norm, then clip to the visibility threshold and the window limit."""
    values = torch.clamp_(values * (limits.norm / _compute_norms(values)), -limits.max_levels, limits.max_levels)
    gains = compute_window_gains(sum_squared_channels(values), limits.window, limits.window_side)
    return values.mul_(gains.clamp_(max=1)[:, None])


def record_displacements(
    result: PartResult, plan: PartPlan, goal: Goal, model_keypoints: PartKeypoints, responses: Responses
) -> PartResult:
    """Update each part's scores and average displacement, from the estimator's response or else the model's output."""
    scores = dict(result.scores)
    displacements = dict(result.state.displacements)
    for part, keypoints in model_keypoints.items():
        perturbed, clean = responses.get(part, (keypoints, plan.clean[part]))
        scores[part] = [*scores[part], goal.score(perturbed._replace(presence=keypoints.presence), clean)]
        if perturbed.points.shape != keypoints.points.shape:  # another face mesh cannot steer this one point by point
            perturbed, clean = keypoints, plan.clean[part]
        displacement = (perturbed.points - clean.points) * (perturbed.visible * clean.visible)[..., None]
        displacements[part] = displacement.nan_to_num(0, 0, 0).lerp(displacements[part], plan.displacement_decay)
    return result._replace(state=result.state._replace(displacements=displacements), scores=scores)


def _query_estimator(context: AttackContext[Any], perturbed_frame: Tensor, observation: Observation) -> Responses:
    threat_model = context.threat_model
    perturbed = threat_model.query_estimator(perturbed_frame.cpu().numpy(), observation, context.random)
    clean = threat_model.get_clean_keypoints(observation)
    responses: Responses = move_to_device(
        {part: (perturbed[part], clean[part]) for part in perturbed if part in clean}, threat_model.device
    )
    return responses


def _linearize(keypoints: Keypoints, clean: Keypoints, displacement: Tensor) -> Keypoints:
    """Return the values of `clean` plus `displacement` (zero where it has none), with the gradient of `keypoints`."""
    tangent: Keypoints = map_leaves(lambda leaf: leaf - leaf.detach() if isinstance(leaf, Tensor) else leaf, keypoints)
    blendshapes = None
    if clean.blendshapes and tangent.blendshapes:
        blendshapes = {name: value + tangent.blendshapes[name] for name, value in clean.blendshapes.items()}
    points = clean.points + displacement + tangent.points
    return tangent._replace(points=points, visible=clean.visible, blendshapes=blendshapes)


def _compute_norms(values: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(values, dim=(1, 2, 3), keepdim=True).clamp(min=1e-20)
    return norms


def _normalize(values: Tensor) -> Tensor:
    return values / _compute_norms(values)
