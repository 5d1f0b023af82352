"""Edge-aware binary segmentation from per-pixel log odds."""

import numpy as np

from viewtrace.runtime.compiled import kernel


def solve_min_cut(
    image: np.ndarray, log_odds: np.ndarray, smoothness: float = 3.0, steps: int = 50
) -> np.ndarray:
    """Return the mask (H, W) that maximizes the sum of `log_odds` (H, W) minus the contour's cost.

    A contour pixel costs `smoothness` where `image` (H, W, 3) is flat, and almost nothing along an edge.
    This is GrabCut's energy, minimized by primal-dual steps, which are faster than max-flow.
    """
    planes = image.transpose(2, 0, 1).astype(np.float32, order="C")
    horizontal = np.zeros((image.shape[0], image.shape[1] + 1), np.float32)
    vertical = np.zeros((image.shape[0] + 1, image.shape[1]), np.float32)
    horizontal[:, 1:-1], vertical[1:-1] = (
        _compute_edge_costs(planes, axis=2),
        _compute_edge_costs(planes, axis=1),
    )
    return (
        _minimize_energy(np.array(log_odds / smoothness, np.float32, order="C"), horizontal, vertical, steps)
        > 0.5
    )


def _compute_edge_costs(planes: np.ndarray, axis: int) -> np.ndarray:
    """Return the cost of a cut between neighbours along `axis` of `planes` (3, H, W)."""
    return 0.08 + 1 / (1 + np.square(np.diff(planes, axis=axis)).sum(axis=0) / 300)


@kernel
def _minimize_energy(
    log_odds: np.ndarray, horizontal: np.ndarray, vertical: np.ndarray, steps: int
) -> np.ndarray:
    """Chambolle and Pock's iteration for weighted total variation over memberships in 0…1."""
    height, width = log_odds.shape
    zero, one, primal_step, dual_step = np.float32(0), np.float32(1), np.float32(0.35), np.float32(0.35)
    membership = np.full((height, width), 0.5, np.float32)
    extrapolated = membership.copy()
    horizontal_flow, vertical_flow = np.zeros_like(horizontal), np.zeros_like(vertical)
    for _ in range(steps):
        for y in range(height):
            for x in range(width - 1):
                flow = horizontal_flow[y, x + 1] + dual_step * (extrapolated[y, x + 1] - extrapolated[y, x])
                horizontal_flow[y, x + 1] = min(max(flow, -horizontal[y, x + 1]), horizontal[y, x + 1])
        for y in range(height - 1):
            for x in range(width):
                flow = vertical_flow[y + 1, x] + dual_step * (extrapolated[y + 1, x] - extrapolated[y, x])
                vertical_flow[y + 1, x] = min(max(flow, -vertical[y + 1, x]), vertical[y + 1, x])
        for y in range(height):
            for x in range(width):
                inflow = (
                    horizontal_flow[y, x + 1]
                    - horizontal_flow[y, x]
                    + vertical_flow[y + 1, x]
                    - vertical_flow[y, x]
                )
                updated = min(max(membership[y, x] + primal_step * (inflow + log_odds[y, x]), zero), one)
                extrapolated[y, x] = updated + updated - membership[y, x]
                membership[y, x] = updated
    return membership
