"""Readers for annotated datasets."""
