"""posedrift: how far a faint change to a video stream moves a pose-driven avatar."""

import os

# Both libraries would otherwise report to their makers. They read these when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
