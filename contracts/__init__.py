"""Frozen structs, protocols and the exception tree. Nothing here does I/O.

Imports go only downward: ``runner`` -> ``actors`` -> ``serve`` -> ``contracts``.
"""
