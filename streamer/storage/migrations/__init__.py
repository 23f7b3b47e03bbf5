"""Converts the run directories of earlier releases as they are read."""
