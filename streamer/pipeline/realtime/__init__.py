"""Runs the pipeline in three processes, with WebRTC as its transport."""
