"""The one limiter between every clip and the model server. ``admission.py`` explains the rules."""

from .budget import Bottleneck, Budget, Statistics
from .limiter import Limiter, Seat, Ticket

__all__ = ["Bottleneck", "Budget", "Limiter", "Seat", "Statistics", "Ticket"]
