"""The one limiter between every clip and the model server. ``admission.py`` explains the rules."""

from .budget import Bottleneck, Budget, LimiterStatistics
from .limiter import Limiter, Permit, Seat

__all__ = ["Bottleneck", "Budget", "Limiter", "LimiterStatistics", "Permit", "Seat"]
