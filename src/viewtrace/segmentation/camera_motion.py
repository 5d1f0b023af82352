"""Camera motion and exposure changes between frames."""

import numpy as np
lazy import cv2

from viewtrace.segmentation.masks import compute_centre_distance


def estimate_homographies(images: np.ndarray) -> list[np.ndarray] | None:
    """Return homographies from the middle of `images` (N, H, W, 3) to each. None if motion exceeds shake."""
    count, height, width = images.shape[:3]
    greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]
    middle = count // 2
    # The object is probably central, and must not contribute to the background's motion.
    periphery = compute_centre_distance((height, width)) > 0.7
    corners = cv2.goodFeaturesToTrack(
        greys[middle], 70, 0.003, max(height, width) / 18, mask=periphery.astype(np.uint8)
    )
    homographies = [np.eye(3)] * count
    if corners is None or len(corners) < 8:
        return homographies

    def measure_error(i: int, matrix: np.ndarray) -> float:
        moved = cv2.warpPerspective(greys[middle], matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
        difference = cv2.Laplacian(cv2.subtract(moved, greys[i], dtype=cv2.CV_16S), -1)
        return float(np.minimum(np.abs(difference), 20)[periphery].mean())

    for i in [*range(middle + 1, count), *range(middle - 1, -1, -1)]:
        previous = homographies[i - 1 if i > middle else i + 1]
        # Tracking assumes equal brightness.
        grey = cv2.convertScaleAbs(greys[i], alpha=(greys[middle].mean() + 1) / (greys[i].mean() + 1))
        moved, status, _ = cv2.calcOpticalFlowPyrLK(
            greys[middle], grey, corners, cv2.perspectiveTransform(corners, previous),
            winSize=(11, 11), maxLevel=2, criteria=(3, 10, 0.03), flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )  # fmt: skip
        tracked = status.ravel() > 0
        if tracked.sum() < 8:
            homographies[i] = previous
            continue
        matrix, _ = cv2.findHomography(corners[tracked], moved[tracked], cv2.RANSAC, 0.8, maxIters=100)
        # In a textureless scene most corners are on the arm, so verify the fit photometrically.
        homographies[i] = (
            previous if matrix is None or measure_error(i, previous) < measure_error(i, matrix) else matrix
        )
    displacements = [
        np.abs(cv2.perspectiveTransform(corners, matrix) - corners).mean() for matrix in homographies
    ]
    return homographies if max(displacements) < 0.06 * max(height, width) else None


def score_parallax(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return foreground log odds (H, W), from the optical flow's residual to the periphery's homography."""
    greys = [cv2.cvtColor(one, cv2.COLOR_RGB2GRAY) for one in (image, other)]
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow.setFinestScale(1)
    flow.setVariationalRefinementIterations(0)
    points = np.indices(image.shape[:2], np.float32)[::-1].transpose(1, 2, 0).copy()
    moved = points + flow.calc(greys[0], greys[1], np.zeros_like(points))
    periphery = compute_centre_distance(image.shape)[4::8, 4::8] > 0.65
    matrix, _ = cv2.findHomography(
        points[4::8, 4::8][periphery], moved[4::8, 4::8][periphery], cv2.RANSAC, 1.0, maxIters=60
    )
    if matrix is None:
        return np.zeros(image.shape[:2], np.float32)
    predicted = cv2.perspectiveTransform(points, matrix)
    residual = np.hypot(*(moved - predicted).transpose(2, 0, 1))
    # Flow bleeds into textureless background, so use it only where the homography fits badly.
    expected = match_exposure(cv2.remap(other, predicted[..., 0], predicted[..., 1], cv2.INTER_LINEAR), image)
    photometric_error = cv2.blur(cv2.absdiff(image, expected).max(axis=2), (5, 5))
    fits = photometric_error < 1.5 * (np.median(photometric_error[4::8, 4::8][periphery]) + 1)
    typical_residual = np.quantile(residual[4::8, 4::8][periphery], 0.7)
    if typical_residual > 4:  # no common motion: these are separate photographs
        return np.zeros(image.shape[:2], np.float32)
    return np.where(fits, -0.7, np.log((residual + 0.2) / (2 * typical_residual + 0.4)).clip(-0.7, 1))


def match_exposure(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Scale the channels of `image` (H, W, 3) to the exposure and white balance of `reference`."""
    ratios = (reference[::5, ::5] + np.float32(4)) / (image[::5, ::5] + np.float32(4))
    gains = np.median(ratios.reshape(-1, 3), axis=0)
    return cv2.transform(image, np.diag(gains))
