"""One page that shows runs beside their videos, built from run folders alone.

``report`` reads the runs a clip at a time into ``payloads``. ``file`` writes them all into one page;
``live`` and ``server`` hand them out as the page asks. The page's modules are in ``assets/``.
"""

from .file import EMBED_MB, write_page
from .live import Follower
from .page import render
from .report import Report
from .server import open_site

__all__ = ["EMBED_MB", "Follower", "Report", "open_site", "render", "write_page"]
