"""Scores, comparisons and gates, computed offline from records.

Import from the modules: nothing loads here, so that checking an experiment's gates does not import numpy.
"""
