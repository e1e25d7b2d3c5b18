"""One page that shows runs beside their videos, built from run folders alone."""
