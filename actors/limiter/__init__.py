"""The one limiter between every clip and the model servers. ``admission.py`` explains the rules."""

from .budget import Bottleneck, Budget, LimiterStatistics, Standing
from .limiter import Limiter, Permit, Seat

__all__ = ["Bottleneck", "Budget", "Limiter", "LimiterStatistics", "Permit", "Seat", "Standing"]
