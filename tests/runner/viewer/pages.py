"""What the tests of the viewer's pages share."""

from cliphive.runner.viewer import Report, write_page

from tests.support.viewing import serving

_IS_UNCOVERED = """(element) => {
    const { left, top, right, bottom } = element.getClientRects()[0];
    const corners = [[left + 3, top + 3], [right - 3, bottom - 3]];
    return corners.every((corner) => element.contains(document.elementFromPoint(...corner)));
}"""


def as_file(folder, runs, **options):
    """The address of the runs' page, written into that folder."""
    write_page(Report(runs, **options), folder / "view.html")
    return (folder / "view.html").as_uri()


def served(runs, **options):
    return serving(Report(runs, **options))


def in_sight(locator):
    """In the window, and neither under a sticky header nor scrolled out of its box."""
    return locator.evaluate(_IS_UNCOVERED)


def top_of(locator):
    return locator.bounding_box()["y"]
