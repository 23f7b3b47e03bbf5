"""Pairs processed frames with their annotations, and turns them into an evaluation's samples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamer.datasets.dataset import AnnotatedPerson, Recording
from streamer.estimators.base import Estimator
from streamer.estimators.person import PersonChoice
from streamer.evaluation.options import EvaluationOptions
from streamer.evaluation.outcome import ClipOutcome, Sample
from streamer.metrics.perceptual import compute_lpips, extract_fid_features
from streamer.metrics.person_matching import match_ground_truth
from streamer.pipeline.frames import ProcessedFrame
from streamer.pipeline.single_image import SingleImagePipeline
from streamer.sources.base import Frame


class AnnotatedFrame(NamedTuple):
    processed: ProcessedFrame
    annotation: AnnotatedPerson | None = None  # of the person who was scored
    is_unmatched: bool = False  # the frame has annotations, but none of the tracked person


def match_annotation(
    processed: ProcessedFrame, people: Sequence[AnnotatedPerson], person_option: str | None
) -> AnnotatedFrame:
    """Find the person whom the control stream tracks among the frame's annotated `people`, given `--person`."""
    control = processed.poses.control
    if not (control and people):
        return AnnotatedFrame(processed)
    truths = processed.frame.truth
    match = match_ground_truth(control, PersonChoice(person_option).filter_ground_truth(truths))
    annotation = next((person for person, truth in zip(people, truths, strict=True) if truth is match), None)
    return AnnotatedFrame(processed, annotation, is_unmatched=annotation is None)


def process_single_images(
    pipeline: SingleImagePipeline, estimator: Estimator, clip: Recording, crop_scale: float
) -> Iterator[AnnotatedFrame]:
    """Score each annotated person in each scored frame of `clip` as an independent image, as the paper does.

    Args:
        pipeline: Attacks and scores one person in one image.
        estimator: The pipeline's estimator. Without annotations, its tracker chooses the crop.
        clip: The frames and their annotations.
        crop_scale: Scales the estimator's crop around an annotated box.
    """
    track = None if any(clip.annotations.values()) else estimator.tracker(body_only=True)
    for index, rgb in clip.frame_reader.read(clip.scored_indices):
        frame = Frame(rgb, index / clip.frame_reader.fps)
        if track:
            pose = track(rgb, frame.time_s)
            crop, box = (pose.crop, pose.box) if pose else (None, None)
            yield AnnotatedFrame(pipeline.process_image(index, frame, crop, box))
        for person in clip.annotations[index]:
            crop = estimator.locate(rgb, person.box)
            crop = crop and crop._replace(width=crop.width * crop_scale, height=crop.height * crop_scale)
            annotated_frame = replace(frame, truth=(person.get_ground_truth(),))
            yield AnnotatedFrame(pipeline.process_image(index, annotated_frame, crop, person.box), person)


def add_sample(outcome: ClipOutcome, annotated: AnnotatedFrame, options: EvaluationOptions) -> None:
    """Compute the errors and any perceptual metrics of a frame, and append its sample to `outcome`."""
    processed, annotation, is_unmatched = annotated
    record = processed.record
    poses = processed.poses
    metrics: dict[str, float] = {}
    control_errors: dict[str, float] = {}
    has_3d_body = record.stretch.unit == "mm" and "body" in record.stretch.parts
    if annotation and has_3d_body and record.status == "ok" and poses.control and poses.perturbed:
        errors = annotation.compute_errors(poses.perturbed, poses.control)
        metrics = {name: error for name, error in errors.items() if error is not None}
        errors = annotation.compute_errors(poses.control, poses.control)
        control_errors = {name: error for name, error in errors.items() if error is not None and name in metrics}
    if options.perceptual and (box := processed.sent.box) and record.psnr_db is not None:
        clean = processed.frame.rgb[box.slices]
        perturbed = processed.sent.rgb[box.slices]
        if (distance := compute_lpips(clean, perturbed, options.device)) is not None:
            metrics["lpips"] = distance
        clean_features = extract_fid_features(clean, options.device).tolist()
        outcome.fid_features.append((clean_features, extract_fid_features(perturbed, options.device).tolist()))
    outcome.add_sample(Sample(record, is_unmatched, metrics, control_errors))
