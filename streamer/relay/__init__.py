"""The WebRTC link that carries the control, floor and perturbed streams."""
