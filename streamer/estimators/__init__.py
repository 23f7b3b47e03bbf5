"""Pose estimators: stateless networks, and the trackers that choose their crops."""
