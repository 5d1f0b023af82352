"""Single-object box tracking.

As in the Staple tracker, two scores are fused: a correlation filter on gradients, which is precise but
drifts on a rotating object, and a colour histogram, which is coarse but does not drift.
"""

import numpy as np
lazy import cv2

from viewtrace.runtime.compiled import kernel
from viewtrace.runtime.library_threads import limit_opencv_threads
from viewtrace.segmentation.histograms import compute_colour_bins, compute_histogram, compute_log_odds
from viewtrace.segmentation.masks import (
    Box,
    compute_centre_distance,
    downscale_frame,
    find_bounds,
    select_largest_component,
)
from viewtrace.segmentation.min_cut import solve_min_cut

_CELL_SIDE, _GRID_SIDE = 4, 24  # the window around the object is 24×24 cells of 4×4 pixels
_SIDE = _CELL_SIDE * _GRID_SIDE
_CONTEXT = 2.4  # the window's size in boxes
_BOX_SIDE = round(_SIDE / _CONTEXT)
_INSIDE = (slice((_SIDE - _BOX_SIDE) // 2, (_SIDE + _BOX_SIDE) // 2),) * 2
_SCALE_STEPS = np.array([(1.05, 1.05), (1 / 1.05, 1 / 1.05)])
_HANN_WINDOW = np.outer(np.hanning(_GRID_SIDE + 2)[1:-1], np.hanning(_GRID_SIDE + 2)[1:-1]).astype(np.float32)
_OFFSETS = np.arange(_GRID_SIDE) - _GRID_SIDE // 2
_TARGET_SPECTRUM = np.fft.rfft2(np.exp(-(_OFFSETS[:, None] ** 2 + _OFFSETS**2) / 1.6).astype(np.float32))
_DISTANCE = compute_centre_distance((_SIDE, _SIDE)) * _CONTEXT  # 1 on the ellipse inside the box
_TRACK_THRESHOLD, _REDETECT_THRESHOLD = 0.3, 0.45  # minimum scores, relative to their running means


class BoxTracker:
    """Tracks the object in `box` of `frame` (H, W, 3) through the subsequent frames."""

    @limit_opencv_threads()
    def __init__(self, frame: np.ndarray, box: Box) -> None:
        left, top, right, bottom = box
        self._centre = np.array([left + right, top + bottom]) / 2
        self._size = np.array([right - left, bottom - top], float)
        window = _extract_window(frame, self._centre, self._size)
        self._numerator, self._denominator = _compute_filter_terms(window)
        bins = compute_colour_bins(window)
        self._background_histogram = compute_histogram(bins[_DISTANCE > 1.45])
        self._foreground_histogram = compute_histogram(bins[_INSIDE], np.exp(-2 * _DISTANCE[_INSIDE] ** 2))
        self._mean_colour_score = self._score_colours(window)[_SIDE // 2, _SIDE // 2]
        self._mean_edge_score = 0.4
        self._is_lost = False

    @limit_opencv_threads()
    def update(self, frame: np.ndarray) -> Box | None:
        """The object's box in the next frame, or None while it is hidden or lost."""
        centre, edges, colour = self._search(frame, self._centre)
        if not self._is_object(edges, colour, _REDETECT_THRESHOLD if self._is_lost else _TRACK_THRESHOLD):
            self._is_lost = True
            searches = [
                self._search(frame, self._search(frame, candidate)[0])
                for candidate in self._propose_centres(frame)
            ]
            centre, edges, colour = max(searches, key=lambda search: search[1] * search[2])
            if not self._is_object(edges, colour, _REDETECT_THRESHOLD):
                return None
        self._is_lost = False
        self._centre = centre
        self._mean_edge_score += 0.05 * (edges - self._mean_edge_score)
        self._update_scale(frame)
        self._fit_contour(frame)
        self._update_filter(frame)
        return self._get_box(frame)

    def _is_object(self, edges: float, colour: float, threshold: float) -> bool:
        edges, colour = edges / self._mean_edge_score, colour / self._mean_colour_score
        return colour > 0.62 and edges * min(colour, 1.1) ** 2 > threshold

    def _search(self, frame: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The best centre near `start`, and how well edges and colours match there."""
        window = _extract_window(frame, start, self._size)
        edges, colour = self._score_edges(window), self._score_colours(window)
        score = edges + 0.35 * colour - 0.01 * _DISTANCE**2
        y, x = np.unravel_index(score.argmax(), score.shape)
        centre = start + (np.array([x, y]) - _SIDE // 2) * self._size / _BOX_SIDE
        return centre.clip(0, frame.shape[1::-1]), float(edges[y, x]), float(colour[y, x])

    def _score_edges(self, window: np.ndarray) -> np.ndarray:
        """The filter's response at every pixel of the window."""
        spectrum = (self._numerator * _compute_spectra(window)).sum(axis=0) / (self._denominator + 0.1)
        response = np.fft.irfft2(spectrum)
        to_cells = np.array([[1 / _CELL_SIDE, 0, 0], [0, 1 / _CELL_SIDE, 0]])
        return cv2.warpAffine(
            response, to_cells, (_SIDE, _SIDE), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        )

    def _score_colours(self, image: np.ndarray, box: tuple[int, int] = (_BOX_SIDE, _BOX_SIDE)) -> np.ndarray:
        """Return the mean foreground probability (H, W) in a `box` (width, height) around each pixel."""
        probability = self._foreground_histogram / (
            self._foreground_histogram + self._background_histogram + 2e-4
        )
        return cv2.blur(probability.take(compute_colour_bins(image)), box)

    def _propose_centres(self, frame: np.ndarray) -> list[np.ndarray]:
        """Return the three centres (x, y) with the highest colour score in the whole frame."""
        small = downscale_frame(frame, 160)
        scale = small.shape[1] / frame.shape[1]
        width, height = np.maximum(self._size * scale, 1).astype(int).tolist()
        match = self._score_colours(small, (width, height))
        candidates = []
        for _ in range(3):
            y, x = np.unravel_index(match.argmax(), match.shape)
            candidates.append(np.array([x + 0.5, y + 0.5]) / scale)
            match[max(y - height, 0) : y + height, max(x - width, 0) : x + width] = 0
        return candidates

    def _update_scale(self, frame: np.ndarray) -> None:
        """Scale the box to suit the filter."""
        sizes = [self._size, *(self._size * _SCALE_STEPS)]
        matches = [
            self._score_edges(_extract_window(frame, self._centre, size))[_INSIDE].max() for size in sizes
        ]
        self._size = (self._size + sizes[int(np.argmax(matches))]) / 2

    def _fit_contour(self, frame: np.ndarray) -> None:
        """Move the box towards the segmented contour, which corrects the drift on a rotating object."""
        window = _extract_window(frame, self._centre, self._size)
        image, distance = window[::2, ::2], _DISTANCE[::2, ::2]
        bins, centre_weights = compute_colour_bins(image), np.exp(-2 * distance**2)
        colours = compute_log_odds(self._foreground_histogram, self._background_histogram).take(bins)
        mask = select_largest_component(
            solve_min_cut(image, colours + 0.8 - 1.5 * distance, steps=30), centre_weights
        )
        if mask.any():
            first, last = np.reshape(find_bounds(mask), (2, 2)) * 2 - _SIDE / 2
            change = (last - first) / _BOX_SIDE
            # A contour far from the box has leaked, or is partly occluded.
            if change.min() > 0.6 and change.max() < 1.6:
                # Drift shifts both sides of the contour equally. A hand extends one side only.
                drift = np.median([first + _BOX_SIDE / 2, last - _BOX_SIDE / 2, (0, 0)], axis=0)
                self._centre = self._centre + 0.45 * drift * self._size / _BOX_SIDE
                self._size = self._size * change**0.05
            else:
                mask = distance < 1.45
        self._size = self._size.clip(4, frame.shape[1::-1])
        # A low learning rate keeps occluders out of the foreground histogram.
        self._foreground_histogram += 0.01 * (
            compute_histogram(bins, centre_weights * (distance < 1.2) * (mask + 0.2))
            - self._foreground_histogram
        )
        self._background_histogram += 0.15 * (
            compute_histogram(bins, (distance > 1.45) * ~mask) - self._background_histogram
        )
        self._mean_colour_score += 0.005 * (
            self._score_colours(window)[_SIDE // 2, _SIDE // 2] - self._mean_colour_score
        )

    def _update_filter(self, frame: np.ndarray) -> None:
        numerator, denominator = _compute_filter_terms(_extract_window(frame, self._centre, self._size))
        self._numerator += 0.05 * (numerator - self._numerator)
        self._denominator += 0.05 * (denominator - self._denominator)

    def _get_box(self, frame: np.ndarray) -> Box:
        left, top = np.maximum(self._centre - self._size / 2, 0).round().astype(int).tolist()
        right, bottom = (
            np.minimum(self._centre + self._size / 2, frame.shape[1::-1]).round().astype(int).tolist()
        )
        return left, top, right, bottom


def _extract_window(frame: np.ndarray, centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The box and its context, stretched to a square."""
    # Two samples a pixel each way keep large frames from aliasing.
    oversampling = 2 if size.max() > 2 * _BOX_SIDE else 1
    step = size / (_BOX_SIDE * oversampling)
    origin = centre - 0.5 - step * (_SIDE * oversampling - 1) / 2
    window = cv2.warpAffine(
        frame,
        np.column_stack([np.diag(step), origin]),
        (_SIDE * oversampling, _SIDE * oversampling),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return cv2.resize(window, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)


def _compute_filter_terms(window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the numerator and denominator of the filter whose response to `window` is a central peak."""
    spectra = _compute_spectra(window)
    return _TARGET_SPECTRUM * spectra.conj(), (spectra.real**2 + spectra.imag**2).sum(axis=0)


def _compute_spectra(window: np.ndarray) -> np.ndarray:
    cells = _describe_cells(window)
    cells[8:12] = cells[:4] + cells[4:8]  # unsigned orientations
    edges, colours = cells[:12], cells[12:]
    energy = cv2.blur((edges**2).sum(axis=0), (3, 3))
    np.minimum(edges / np.sqrt(energy + 3000), 0.6, out=edges)
    colours /= colours[0].mean() + 400
    return np.fft.rfft2((cells - cells.mean(axis=(1, 2), keepdims=True)) * _HANN_WINDOW)


@kernel
def _describe_cells(window: np.ndarray) -> np.ndarray:
    """Return cell features (15, 24, 24): gradients in 8 directions, 4 zeroed channels, and 3 colours."""
    cells = np.zeros((15, _GRID_SIDE, _GRID_SIDE), np.float32)
    for y in range(1, _SIDE - 1):
        for x in range(1, _SIDE - 1):
            dx = dy = 0.0
            for c in range(3):
                horizontal = float(window[y, x + 1, c]) - float(window[y, x - 1, c])
                vertical = float(window[y + 1, x, c]) - float(window[y - 1, x, c])
                if abs(horizontal) + abs(vertical) > abs(dx) + abs(dy):
                    dx, dy = horizontal, vertical
            # A gradient is the sum of a step along an axis and a step along a diagonal.
            axis = (0 if dx > 0 else 4) if abs(dx) > abs(dy) else (2 if dy > 0 else 6)
            diagonal = (1 if dx > 0 else 3) if dy > 0 else (7 if dx > 0 else 5)
            i, j = y // _CELL_SIDE, x // _CELL_SIDE
            cells[axis, i, j] += abs(abs(dx) - abs(dy))
            cells[diagonal, i, j] += 1.414 * min(abs(dx), abs(dy))
            red, green, blue = float(window[y, x, 0]), float(window[y, x, 1]), float(window[y, x, 2])
            cells[12, i, j] += (red + green + blue) / 3
            cells[13, i, j] += red - green
            cells[14, i, j] += (red + green) / 2 - blue
    return cells
