"""Conversion of wide-gamut and HDR pixels to sRGB, for stills and video.

FFmpeg can do this too, but takes seconds to build its tables for each frame size.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
lazy import cv2

Transfer = Literal["sRGB", "PQ", "HLG"] | float  # a float is the exponent of a power law
Chromaticities = tuple[float, ...]  # CIE x and y of white, red, green and blue


class ColourSpace(NamedTuple):
    chromaticities: Chromaticities
    transfer: Transfer


_D65 = (0.3127, 0.3290)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
SRGB = ColourSpace((*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06), "sRGB")

# ITU-T H.273 code points. BT.601 and BT.709 are close to sRGB, and are read as sRGB.
_CICP_PRIMARIES = {
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, *_P3),  # DCI-P3
    12: (*_D65, *_P3),  # Display P3
}
_CICP_TRANSFERS: dict[int, Transfer] = {8: 1.0, 16: "PQ", 17: 2.6, 18: "HLG"}

_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
_REFERENCE_WHITE, _HLG_PEAK, _PQ_PEAK = 203, 1000, 10_000  # cd/m², from ITU-R BT.2408 and BT.2100
_BT1886_GAMMA = 2.4  # BT.2408 maps between HDR and SDR with this display transfer.
# Linear light is relative to reference white.
_TONE_CURVE_KNEE, _MAX_LIGHT = 0.8, 16
_ENCODING_STEPS = 4096  # table entries per unit of the square root of linear light


def get_cicp_colour_space(primaries: int, transfer: int) -> ColourSpace:
    return ColourSpace(
        _CICP_PRIMARIES.get(primaries, SRGB.chromaticities), _CICP_TRANSFERS.get(transfer, SRGB.transfer)
    )


def convert_to_srgb(pixels: np.ndarray, space: ColourSpace) -> np.ndarray:
    """uint8 or uint16 `pixels` (H, W, 3 or 4) as uint8 sRGB. HDR is tone-mapped."""
    max_code = np.iinfo(pixels.dtype).max
    light = _build_decoding_table(space.transfer, max_code).take(pixels[..., :3])
    if space.transfer == "HLG":  # BT.2100's OOTF: scene light to display light
        light *= cv2.transform(light, _BT2020_LUMINANCE)[..., None] ** 0.2 * (_HLG_PEAK / _REFERENCE_WHITE)
    light = cv2.transform(light, _build_gamut_matrix(space.chromaticities))
    indices = (np.sqrt(light.clip(0, _MAX_LIGHT)) * _ENCODING_STEPS).astype(np.uint16)
    rgb = _build_encoding_table(is_hdr=space.transfer in ("PQ", "HLG")).take(indices)
    if pixels.shape[2] == 3:
        return rgb
    return np.dstack([rgb, (pixels[..., 3] // (max_code // 255)).astype(np.uint8)])


def _linearize_signal(signal: np.ndarray, transfer: Transfer) -> np.ndarray:
    match transfer:
        case "sRGB":
            return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
        case "PQ":
            power = signal ** (32 / 2523)
            ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
            return ratio ** (8192 / 1305) * _PQ_PEAK / _REFERENCE_WHITE
        case "HLG":
            highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
            return np.where(signal <= 0.5, signal**2 / 3, highlights)
        case exponent:
            return signal**exponent


@lru_cache(maxsize=16)
def _build_decoding_table(transfer: Transfer, max_code: int) -> np.ndarray:
    return _linearize_signal(np.linspace(0, 1, max_code + 1), transfer).astype(np.float32)


@lru_cache
def _build_encoding_table(is_hdr: bool) -> np.ndarray:
    light = ((np.arange(_MAX_LIGHT**0.5 * _ENCODING_STEPS + 1) + 0.5) / _ENCODING_STEPS) ** 2
    if is_hdr:  # Reinhard's curve above the knee, so that highlights keep some detail
        excess = np.maximum(light - _TONE_CURVE_KNEE, 0)
        light = light - excess + excess / (1 + excess / (1 - _TONE_CURVE_KNEE))
    code_lights = _build_decoding_table(_BT1886_GAMMA if is_hdr else "sRGB", 255)
    return np.rint(np.interp(light, code_lights, np.arange(256))).astype(np.uint8)


@lru_cache(maxsize=16)
def _build_gamut_matrix(chromaticities: Chromaticities) -> np.ndarray:
    """The (3, 3) matrix from linear RGB to linear sRGB."""
    return np.linalg.solve(_build_cone_matrix(SRGB.chromaticities), _build_cone_matrix(chromaticities))


def _build_cone_matrix(chromaticities: Chromaticities) -> np.ndarray:
    """The (3, 3) matrix from linear RGB to Bradford cone responses, relative to those of white."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    responses = _BRADFORD @ [x, y, 1 - x - y]
    primaries = responses[:, 1:] / responses[:, :1]
    return primaries * np.linalg.solve(primaries, np.ones(3))
