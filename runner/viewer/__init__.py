"""One page that shows runs beside their videos, built from run folders alone."""

from .page import EMBED_MB, write_page
from .report import Report, build_report
from .server import open_server

__all__ = ["EMBED_MB", "Report", "build_report", "open_server", "write_page"]
