"""Exports a run's motion and video in formats that other programs read."""
