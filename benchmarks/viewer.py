"""`cliphive view` on the runs of `benchmarks.large`: `python -m benchmarks.viewer [FOLDER]`.

Times are from the command's start to what Chromium shows. The memory is the server's peak, once the page
has also opened the last clip and the timeline, and searched every reply for a word that none has.
"""

import re
import shutil
import sys
import time
from pathlib import Path

from . import harness, large
from tests.support.browser import open_chromium

FIRST_PAGE_SECONDS, PEAK_MIB = 5, 250

_AT_FIRST = {
    "first clips": "#clips tbody tr",
    "with gold": "#clips >> text=correct",
    "scores": "text=answers correct",
}
_LATER = {
    "last clip": ("clip=last", "text=Prompt and reply"),
    "timeline": ("view=timeline", "canvas"),
    "search": ("search=zebra", "text=no hits"),
}


def _measure(folder: Path, browser) -> tuple[dict[str, float], float]:
    """Seconds for each step, and MiB."""
    page, log = browser.new_page(), folder / "view.log"
    page.set_default_timeout(600_000)
    began = time.perf_counter()
    with harness.started([harness.CLIPHIVE, "view", "run"], log, harness.homes(folder)) as process:
        while not (url := re.search(r"http://\S+/(?= )", log.read_text())):
            if process.poll() is not None:
                raise harness.BenchmarkError(log.read_text())
            time.sleep(0.02)
        page.goto(url[0])
        seconds = {}
        for name, selector in _AT_FIRST.items():
            page.wait_for_selector(selector)
            seconds[name] = time.perf_counter() - began
        for name, (place, selector) in _LATER.items():
            began = time.perf_counter()
            page.goto(f"{url[0]}#{place}")
            page.wait_for_selector(selector)
            seconds[name] = time.perf_counter() - began
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        page.close()
    return seconds, int(peak[1]) / 1024


def main() -> int:
    met = []
    with open_chromium() as browser:
        for shape, folder, url in large.runs():
            large.run_to_its_end(shape, folder, url)
            print(f"{shape}:")
            for name in ("after its run", "with nothing kept"):
                seconds, mib = _measure(folder, browser)
                steps = ", ".join(f"{step} {each:.1f} s" for step, each in seconds.items())
                print(f"  {name}: {steps}; {mib:.0f} MiB", flush=True)
                met.append(seconds["first clips"] <= FIRST_PAGE_SECONDS and mib < PEAK_MIB)
                shutil.rmtree(folder / "cache/cliphive/derived")
    print(f"Targets: the first page within {FIRST_PAGE_SECONDS} s, and under {PEAK_MIB} MiB.")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
