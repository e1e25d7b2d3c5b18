"""What earlier commands measured of the clips, so that a file which has not changed is not read again."""

from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ...contracts.media import ClipInfo
from ...serve.derived import Derived, stamp
from ..experiment import Experiment


class MeasuredClips:
    """Make it before any clip is read. Blocking."""

    def __init__(self, experiment: Experiment, paths: dict[str, Path]) -> None:
        folder, kind = Path(experiment.clips or ""), dict[str, tuple[str, ClipInfo]]
        self._kept = Derived("clips", folder, kind, metadata.version("av"))
        self._entries = self._kept.get() or {}
        self._stamps: dict[str, str] = {}
        for clip, path in paths.items():
            with suppress(OSError):  # whoever opens it says why it cannot be read
                self._stamps[clip] = stamp(path.stat())
        self.known = {
            clip: info
            for clip, (then, info) in self._entries.items()
            if then == self._stamps.get(clip) and info.path == str(paths[clip].absolute())
        }

    def keep(self, readable: dict[str, ClipInfo]) -> None:
        """A camera's fault may pass, so such a clip is read again."""
        sound = {clip for clip, info in readable.items() if not any(each.fault for each in info.cameras)}
        if new := (sound - self.known.keys()) & self._stamps.keys():
            self._kept.put(self._entries | {clip: (self._stamps[clip], readable[clip]) for clip in new})
