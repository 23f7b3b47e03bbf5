"""Image primitives. Each has a torch form and, for CPU tensors, an OpenCV form, which is several times faster.

A frame is (H, W, 3) uint8. Images are (N, C, h, w) float32. A matrix (N, 2, 3) maps the pixel indices of the result to
those of the image that is sampled.
"""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streamer.arrays import Array
from streamer.attacks.grid import INVERSE_BILINEAR
from streamer.geometry import Box, Size

USE_OPENCV = True


def _can_use_opencv(tensor: Tensor) -> bool:
    return USE_OPENCV and tensor.is_cpu and not tensor.requires_grad


def split_channels(frame: Tensor) -> Tensor:
    """Convert (H, W, 3) to contiguous (3, H, W)."""
    if not _can_use_opencv(frame):
        return frame.permute(2, 0, 1).contiguous()
    planes = frame.new_empty(3, *frame.shape[:2])
    cv2.split(frame.numpy(), list(planes.numpy()))
    return planes


def merge_channels(planes: Tensor) -> Tensor:
    """Convert (3, H, W) to contiguous (H, W, 3)."""
    if not _can_use_opencv(planes):
        return planes.permute(1, 2, 0).contiguous()
    return torch.from_numpy(cv2.merge(list(planes.numpy())))


def extract_crops(frame: Tensor, matrices: Tensor, size: Size, *, repeat_edge: bool, padding_level: int = 0) -> Tensor:
    """Return network inputs (N, 3, *size) in 8-bit levels, equal to those of `Crop.cut`."""
    if not _can_use_opencv(frame):
        if padding_level:
            return extract_crops(frame.float() - padding_level, matrices, size, repeat_edge=repeat_edge) + padding_level
        images = frame.permute(2, 0, 1).float().expand(len(matrices), -1, -1, -1)
        return _sample_at(images, compute_positions(matrices, size), "bilinear", "border" if repeat_edge else "zeros")
    border = cv2.BORDER_REPLICATE if repeat_edge else cv2.BORDER_CONSTANT
    crops = (
        cv2.warpAffine(frame.numpy(), matrix, size[::-1], None, INVERSE_BILINEAR, border, (padding_level,) * 4)
        for matrix in matrices.numpy()
    )
    return torch.stack([split_channels(torch.from_numpy(crop)) for crop in crops]).float()


def warp_affine(images: Tensor, matrices: Tensor, size: Size) -> Tensor:
    """Return `images` warped to (N, C, *size), bilinearly, with zeros outside."""
    if not _can_use_opencv(images):
        return _sample_at(images, compute_positions(matrices, size), "bilinear", "zeros")
    warped = images.new_empty(*images.shape[:2], *size)
    for image, matrix, result in zip(images.numpy(), matrices.numpy(), warped.numpy(), strict=True):
        for plane, target in zip(image, result, strict=True):
            cv2.warpAffine(plane, matrix, size[::-1], target, INVERSE_BILINEAR)
    return warped


def add_warped(target: Tensor, images: Tensor, matrices: Tensor) -> None:
    """Add the warped `images` to `target` (C, H, W), in place."""
    size = target.shape[1], target.shape[2]
    if not _can_use_opencv(images):
        target += warp_affine(images, matrices, size).sum(0)
        return
    height, width = images.shape[2:]
    corners = np.array([[-1, -1, width, width], [-1, height, -1, height], [1, 1, 1, 1]])
    for image, matrix in zip(images, matrices.numpy(), strict=True):
        target_corners = cv2.invertAffineTransform(matrix) @ corners
        bounds = Box(*target_corners.min(1), *target_corners.max(1) + 1).clip_to_frame(size)
        if bounds.area:
            shifted = torch.from_numpy(np.column_stack([matrix[:, :2], matrix @ (bounds.left, bounds.top, 1)]))
            bounds_size = int(bounds.height), int(bounds.width)
            target[:, *bounds.slices] += warp_affine(image[None], shifted[None], bounds_size)[0]


def sample_through_frame(
    images: Tensor, frame_to_image: Tensor, frame_size: Size, crop_to_frame: Tensor, size: Size, *, repeat_edge: bool
) -> Tensor:
    """Return what `images`, once added to a frame, add to `extract_crops` of it. It is differentiable.

    Args:
        images: (N or 1, 3, h, w).
        frame_to_image: (N or 1, 2, 3), from the frame's pixels to those of `images`.
        frame_size: The frame's height and width.
        crop_to_frame: (N, 2, 3), from each crop's pixels to the frame's.
        size: The crops' height and width.
        repeat_edge: Whether a crop repeats the frame's edge outside it.

    Returns:
        (N, 3, *size).
    """
    x, y = compute_positions(crop_to_frame, size).unbind(-1)
    clamped_x = x.clamp(0, frame_size[1] - 1)
    clamped_y = y.clamp(0, frame_size[0] - 1)
    rows = frame_to_image[:, :, None, None].unbind(1)
    positions = torch.stack([row[..., 0] * clamped_x + row[..., 1] * clamped_y + row[..., 2] for row in rows], -1)
    sampled = _sample_at(images.expand(len(positions), -1, -1, -1), positions, "bilinear", "zeros")
    return sampled if repeat_edge else sampled * ((x == clamped_x) & (y == clamped_y))[:, None]


def resample(images: Tensor, positions: Tensor) -> Tensor:
    """Sample `images` at `positions` (N, h, w, 2), repeating the edge.

    It is bicubic, because a perturbation is resampled on every frame and bilinear sampling would blur it.
    """
    if not _can_use_opencv(images):
        return _sample_at(images, positions, "bicubic", "border")
    resampled = images.new_empty(*images.shape[:2], *positions.shape[1:3])
    for image, image_positions, result in zip(images.numpy(), positions.numpy(), resampled.numpy(), strict=True):
        for plane, target in zip(image, result, strict=True):
            cv2.remap(plane, image_positions, np.empty(0), cv2.INTER_CUBIC, target, cv2.BORDER_REPLICATE)
    return resampled


def compute_window_sums(maps: Tensor, side: int) -> Tensor:
    """Return the sum of `maps` (N, h, w) over the square window about each pixel, with mirrored edges."""
    if _can_use_opencv(maps):
        return _filter_maps(
            maps, lambda source, target: cv2.boxFilter(source, -1, (side, side), target, normalize=False)
        )
    padded = functional.pad(maps[:, None], [side // 2, (side - 1) // 2] * 2, "reflect")
    row_sums = functional.avg_pool2d(padded, (1, side), 1, divisor_override=1)
    return functional.avg_pool2d(row_sums, (side, 1), 1, divisor_override=1)[:, 0]


def compute_window_peaks(sums: Tensor, side: int) -> Tensor:
    """Return, for each pixel, the largest of the window sums (N, h, w) to which it contributes."""
    radius = side // 2
    diameter = 2 * radius + 1
    if _can_use_opencv(sums):
        kernel = np.ones((diameter, diameter), np.uint8)
        return _filter_maps(sums, lambda source, target: cv2.dilate(source, kernel, target))
    row_peaks = functional.max_pool2d(sums[:, None].float(), (1, diameter), 1, (0, radius))
    return functional.max_pool2d(row_peaks, (diameter, 1), 1, (radius, 0))[:, 0]


def compute_positions(matrices: Tensor, size: Size) -> Tensor:
    """Return the (x, y) at which each pixel of the result is sampled, (N, *size, 2)."""
    rows, columns = (torch.arange(side, device=matrices.device)[:, None] for side in size)
    column_step, row_step, origin = matrices[:, None, None].unbind(-1)
    return (origin + columns * column_step) + rows[:, None] * row_step


def _sample_at(images: Tensor, positions: Tensor, mode: str, padding_mode: str) -> Tensor:
    height, width = images.shape[2:]
    grid = torch.stack([(2 * positions[..., 0] + 1) / width - 1, (2 * positions[..., 1] + 1) / height - 1], -1)
    return functional.grid_sample(images, grid, mode, padding_mode, align_corners=False)


def _filter_maps(maps: Tensor, apply_filter: Callable[[Array, Array], object]) -> Tensor:
    results = torch.empty_like(maps)
    for source, target in zip(maps.contiguous().numpy(), results.numpy(), strict=True):
        apply_filter(source, target)
    return results
