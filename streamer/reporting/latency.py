"""Formats a run's latency by stage, for the terminal and the report."""

from streamer.metrics.stretch_metrics import StreamMetrics

STAGE_LABELS = {
    "sender_queue": "sender queue",
    "hold": "hold for keyframe",
    "perturb": "perturb",
    "prepare": "prepare streams",
    "relay": "relay",
    "receiver_queue": "receiver queue",
    "estimate_all": "estimate all streams",
    "total": "total",
    "avatar": "capture to avatar",
    "estimate": "estimate one image",
    "model": "of which model",
    "tracker": "of which tracker",
}


def format_latency_table(metrics: StreamMetrics) -> str:
    """Return the latency table of a `RunSummary` or of one stretch, without a trailing newline."""
    counts = (
        f"Dropped: {metrics.frames.dropped:,} of {metrics.frames.read:,} frames. "
        f"Warm-up frames left out: {metrics.latency.warm_up_frames:,}."
    )
    if not metrics.latency.stages:
        return f"Latency: no frame was scored after the warm-up.\n{counts}"
    lines = [f"{'Latency, ms':<24}{'mean':>8}{'p50':>8}{'p95':>8}{'frames':>8}"]
    for stage, latency in metrics.latency.stages.items():
        indent = "" if stage in ("total", "avatar", "estimate") else "  "
        times = "".join(f"{value:z8.1f}" for value in (latency.mean, latency.p50, latency.p95))
        lines.append(f"{indent + STAGE_LABELS[stage]:<24}{times}{latency.frames:8,}")
    return "\n".join([*lines, "The stages' means add up to the total. The avatar is the perturbed stream's.", counts])
