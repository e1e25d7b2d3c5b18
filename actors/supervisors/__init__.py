"""Supervisors: each owns something that can hang or outlive us, and guarantees that it ends."""
