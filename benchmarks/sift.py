"""The classic way to find objects: SIFT, the ratio test, and a RANSAC pose for each view."""

import cv2
import numpy as np


class SiftMatcher:
    def __init__(self, crops, labels):
        self.sift, self.labels = cv2.SIFT_create(), np.array(labels)
        self.sizes, found = [crop.shape[1::-1] for crop in crops], [self.describe(crop) for crop in crops]
        self.points, descriptors = (np.concatenate(column) for column in zip(*found, strict=True))
        self.views = np.repeat(np.arange(len(crops)), [len(points) for points, _ in found])
        self.index = cv2.flann_Index(descriptors, {"algorithm": 1, "trees": 4})

    def describe(self, image):
        keypoints, descriptors = self.sift.detectAndCompute(
            cv2.cvtColor(image[..., :3], cv2.COLOR_RGB2GRAY), None
        )
        if not keypoints:
            return np.zeros((0, 2), np.float32), np.zeros((0, 128), np.float32)
        return cv2.KeyPoint_convert(keypoints), np.sqrt(
            descriptors / (descriptors.sum(1, keepdims=True) + 1e-6)
        )

    def vote(self, frame):
        """The label with the most keypoints that pass the ratio test, and their number."""
        _, queries, matched = self.match(frame)
        _, firsts = np.unique(queries, return_index=True)
        labels, counts = np.unique(self.labels[self.views[matched[firsts]]], return_counts=True)
        return (labels[counts.argmax()], counts.max()) if len(labels) else (self.labels[0], 0)

    def match(self, frame):
        """The frame's keypoints, and the pairs of indices into them and into the taught ones."""
        points, descriptors = self.describe(frame)
        if not len(points):
            return points, np.zeros(0, int), np.zeros(0, int)
        ids, squared_distances = self.index.knnSearch(descriptors, 8, params={"checks": 32})
        # Other views of the same object are no rivals in the ratio test.
        labels = self.labels[self.views[ids]]
        rival_distances = np.where(labels != labels[:, :1], squared_distances, np.inf).min(1)
        rival_distances = np.where(
            np.isfinite(rival_distances), rival_distances, 1.5 * squared_distances[:, -1]
        )
        queries, ranks = np.nonzero(squared_distances < 0.7 * rival_distances[:, None])
        return points, queries, ids[queries, ranks]

    def locate(self, frame):
        """(label, box, inliers) for each object with a consistent pose, the best first."""
        (points, queries, matched), best = self.match(frame), {}
        counts = np.bincount(self.views[matched])
        for view in np.argsort(-counts)[:15]:
            selected = self.views[matched] == view
            if selected.sum() < 3:
                break
            pose, inliers = cv2.estimateAffinePartial2D(
                self.points[matched[selected]], points[queries[selected]], ransacReprojThreshold=5
            )
            label = self.labels[view]
            if (
                pose is not None
                and np.hypot(*pose[0, :2]) > 0.2
                and inliers.sum() > best.get(label, (0, 0, 2))[2]
            ):
                corners = (
                    np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * self.sizes[view] @ pose[:, :2].T + pose[:, 2]
                )
                best[label] = label, (*corners.min(0), *corners.max(0)), int(inliers.sum())
        return sorted(best.values(), key=lambda found: -found[2])
