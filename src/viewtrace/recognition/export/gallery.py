"""A gallery's arrays as graph constants. Thumbnails, clip names and training samples are omitted."""

import numpy as np

from viewtrace.recognition.export.tensor import Complex, Tensor, create_compact_constant, create_constant
from viewtrace.recognition.gallery import NO_OBJECT, Gallery
from viewtrace.recognition.view import COLOUR, WEIGHT, scatter_cells


class GalleryTables:
    """Views are indexed as `Gallery.views`, and cells and codes as `Gallery.stack_codes`."""

    def __init__(self, gallery: Gallery) -> None:
        views, owners, codes = gallery.views, range(len(gallery.objects)), gallery.stack_codes()
        self.config, self.is_grey = gallery.backbone.config, gallery.is_grey
        self.object_count, self.view_count, self.code_count = len(owners), len(views), len(codes)
        self.discriminants = gallery.fitted.discriminants

        cells = np.concatenate([view.cells for view in views])
        self.codes = create_compact_constant(codes)
        self.code_views = create_constant(np.pad(gallery.code_views[:-1], (0, len(codes) - len(cells))))
        self.is_object_code = create_compact_constant((np.arange(len(codes)) < len(cells)).astype(np.uint8))
        self.negative_owners = create_constant(
            np.pad(gallery.negative_owners[1:], (len(cells), 0), constant_values=NO_OBJECT)
        )
        self.cell_points = Complex(*map(create_compact_constant, cells.T[:2])).map(
            lambda each: each / 256 - 0.5
        )
        self.cell_weights = create_compact_constant(cells[:, WEIGHT])
        self.cell_colours = create_compact_constant(cells[:, COLOUR].T)

        self.view_owners = create_constant(gallery.view_owners[None])
        self.outlines = create_compact_constant(
            np.array(
                [scatter_cells(view.cells, view.cells[:, WEIGHT], self.config.grid_side) for view in views],
                np.uint8,
            )
        )
        self.global_descriptors = [
            create_compact_constant(np.array([view.global_descriptors[head] for view in views]))
            for head in range(len(self.config.heads))
        ]
        self.spreads = create_constant([gallery.measure_spread(owner) for owner in owners])

        self._cell_counts = np.array([len(view.cells) for view in views])
        self._full_size_counts = np.array([view.full_size_count for view in views])
        self._view_ranges = [gallery.view_ranges[owner] for owner in owners]
        self.max_view_count = max(map(len, self._view_ranges))

    def list_cells(self, views: Tensor, is_full_size_only: Tensor | float) -> tuple[Tensor, Tensor]:
        """The padded cell indices (n, max cell count) of `views` (n, 1), and their validity mask."""
        starts = create_constant(self._cell_counts.cumsum() - self._cell_counts).take(views)
        reduced_counts = create_constant(self._cell_counts - self._full_size_counts).take(views)
        counts = create_constant(self._cell_counts).take(views) - reduced_counts * is_full_size_only
        return _expand_ranges(starts, counts, self._cell_counts.max())

    def list_views(self, owners: Tensor) -> tuple[Tensor, Tensor]:
        """The padded view indices (n, `max_view_count`) of `owners` (n, 1), and their validity mask."""
        starts = create_constant([each.start for each in self._view_ranges]).take(owners)
        counts = create_constant([len(each) for each in self._view_ranges]).take(owners)
        return _expand_ranges(starts, counts, self.max_view_count)


def _expand_ranges(starts: Tensor, counts: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Ranges are padded to `length` with their first index."""
    offsets = np.arange(length)[None]
    is_valid = counts > offsets
    return starts + is_valid * offsets, is_valid
