"""Gabor jets (Lades et al. 1993), computed only where they are needed."""

from math import sqrt

import numpy as np

from viewtrace.runtime.compiled import kernel

SCALES, DIRECTIONS = 5, 8
JET_LENGTH = SCALES * DIRECTIONS
SIGMA = 2 * np.pi

# Directions θ and π − θ share their factors up to a conjugate, so only θ = 0 … π/2 is filtered.
_FILTERED_DIRECTIONS = DIRECTIONS // 2 + 1
# A jet of smaller magnitude (in grey levels) is rounding noise, and has no direction of its own.
_MIN_MAGNITUDE = 1e-3


class GaborLattice:
    """Jets at the crossings of some rows and columns of a square image, which is black outside.

    The wavelet with wave vector k is |k|²/σ² · exp(−|k|²|x|²/2σ²) · exp(ik·x), where |k| = π/2 · 2^(−s/2)
    on scale s. It is a function of the row times a function of the column, so a lattice of responses
    is two matrix products. The usual term that makes it DC-free is exp(−σ²/2) = 3e-9, below rounding.

    Args:
        size: the image's side.
        positions: the rows, which are also the columns. They may lie outside the image.
    """

    def __init__(self, size: int, positions: np.ndarray) -> None:
        frequency = (np.pi / 2 * 2 ** (-np.arange(SCALES) / 2))[:, None, None, None]
        angle = (np.pi / DIRECTIONS * np.arange(_FILTERED_DIRECTIONS))[:, None, None]
        offset = np.arange(size) - positions[:, None]
        envelope = np.exp(-((frequency * offset / SIGMA) ** 2) / 2)
        envelope[envelope < 1e-9] = 0  # Denormal numbers would slow the products down manyfold.

        def compute_factors(wave_number: np.ndarray) -> np.ndarray:
            waves = frequency / SIGMA * envelope * np.exp(1j * wave_number * offset)
            parts = np.concatenate([waves.real, waves.imag], axis=2)
            parts[np.abs(parts) < 1e-12] = 0
            return parts.reshape(SCALES * _FILTERED_DIRECTIONS, 2 * len(positions), size).astype(np.float32)

        self._row_factors = compute_factors(frequency * np.sin(angle))
        self._column_factors = np.ascontiguousarray(
            compute_factors(frequency * np.cos(angle)).transpose(0, 2, 1)
        )

    def compute_jets(self, grey: np.ndarray) -> np.ndarray:
        """Magnitudes (rows, columns, 40), by scale and then direction, of an image in grey levels 0…255.

        Each jet has length 1. Where the image is flat, all its components are equal.
        """
        rows = self._row_factors.reshape(-1, len(grey)) @ grey.astype(np.float32)
        return _compute_unit_jets(rows.reshape(self._row_factors.shape) @ self._column_factors)


@kernel
def _compute_unit_jets(products: np.ndarray) -> np.ndarray:
    """Each filter's products are four blocks: real and imaginary rows by real and imaginary columns."""
    side = products.shape[1] // 2
    jets = np.empty((side, side, JET_LENGTH), np.float32)
    squares = np.empty((JET_LENGTH, side), np.float32)
    for row in range(side):
        for scale in range(SCALES):
            for direction in range(DIRECTIONS):
                mirrored = direction >= _FILTERED_DIRECTIONS
                block = scale * _FILTERED_DIRECTIONS + (DIRECTIONS - direction if mirrored else direction)
                sign = np.float32(-1 if mirrored else 1)
                for column in range(side):
                    second = np.uint64(side + column)
                    real = products[block, row, column] - sign * products[block, side + row, second]
                    imaginary = products[block, side + row, column] + sign * products[block, row, second]
                    squares[scale * DIRECTIONS + direction, column] = real * real + imaginary * imaginary
        for column in range(side):
            energy = np.float32(0)
            for component in range(JET_LENGTH):
                jets[row, column, component] = squares[component, column]
                energy += squares[component, column]
            is_flat = energy < _MIN_MAGNITUDE**2
            for component in range(JET_LENGTH):
                energy_fraction = (
                    np.float32(1 / JET_LENGTH) if is_flat else jets[row, column, component] / energy
                )
                jets[row, column, component] = sqrt(energy_fraction)
    return jets
