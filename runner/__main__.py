"""``python -m cliphive.runner`` is the ``cliphive`` command."""

from .cli.app import main

main()
