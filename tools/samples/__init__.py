"""Renders the sample clips and their gold from scripted scenes: ``python -m tools.samples``."""
