"""HDR frames as ordinary pictures. Taken as they are, their colours are pale: a red lamp comes out brown."""

from functools import cache

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray
from PIL import Image

_PQ, _BT2020 = 16, 9
"""A transfer function and primaries, by their numbers in H.273."""
_PAPER_WHITE = 203
"""Nits, as in BT.2408."""
_KNEE = 0.75
"""Of paper white. Brighter light is squeezed into what is left, by one factor for all three colours."""
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_mapped(rgb48: VideoFrame, original: VideoFrame) -> Image.Image:
    light = _light(original.color_trc)[np.asarray(rgb48.to_ndarray(), np.uint16)]
    if original.color_primaries == _BT2020:
        light = np.maximum(light @ _TO_BT709.T, 0)
    peak = np.maximum(light.max(-1, keepdims=True), _KNEE)
    over = (peak - _KNEE) / (1 - _KNEE)
    light *= (_KNEE + (1 - _KNEE) * over / (1 + over)) / peak
    return Image.fromarray((light ** (1 / 2.2) * 255 + 0.5).astype(np.uint8))


@cache
def _light(transfer: int) -> NDArray[np.float32]:
    """For each 16-bit code, its light as a multiple of paper white. The formulas are BT.2100's."""
    code = np.linspace(0, 1, 2**16)
    if transfer == _PQ:
        root = code ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (
            1 / 0.1593017578
        )
    else:
        scene = np.where(
            code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
        nits = 1000 * scene**1.2
    return (nits / _PAPER_WHITE).astype(np.float32)
