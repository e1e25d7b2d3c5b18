"""The concurrent core: the limiter, the recorder, supervisors and clip actors."""
