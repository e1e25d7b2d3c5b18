"""Making and correcting gold in a browser, for ``cliphive label`` and the served viewer alike.

``store`` keeps the labels on disk, ``editor`` checks each change and says what to ask next, and ``routes``
offers that to a page. ``label_page`` adds what only ``cliphive label`` shows, and ``correcting`` makes the
viewer's editor.
"""
