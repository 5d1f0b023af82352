"""Building blocks for declaring the papers' experiments."""

from collections.abc import Iterable, Sequence

from viewtrace.experiments.cells import Cell
from viewtrace.experiments.splits import Share
from viewtrace.experiments.tables import Column, Measure

HALF = Share(0.5)
# Each network with its paper's parameters for each set.
TCG_ETH, TCN_ETH = Cell("eth80", HALF, "tcg"), Cell("eth80", HALF, "tcn")
TCG_COIL = Cell("coil100", HALF, "tcg").using(winners=1)
TCN_COIL = Cell("coil100", HALF, "tcn").using(
    similarity_threshold=1.0, spatial_threshold=0.95, train_memory=25, trace_memory=25, winners=4
)

SHARES = (2.5, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90)
DEGREES = (10, 20, 30, 40, 45, 50, 60, 70, 80, 90)
SHARE_ROWS, DEGREE_ROWS = [f"{share}%" for share in SHARES], [f"{degrees}°" for degrees in DEGREES]
#: The values of K among which the best is sought. The papers do not give theirs.
WINNERS = (1, 2, 3, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 26, 30, 38, 44, 52)

Entries = Iterable[Cell | Measure | None]


def vary_share(cell: Cell) -> list[Cell]:
    return [cell.on(Share(share / 100)) for share in SHARES]


def vary_angle(cell: Cell) -> list[Cell]:
    """COIL-100 with each of `DEGREES` between the training views. Its views are 5° apart."""
    return [cell.on(Share(5 / degrees)) for degrees in DEGREES]


def vary_parameter(cell: Cell, name: str, values: Iterable[object]) -> list[Cell]:
    return [cell.using(**{name: value}) for value in values]


def create_column(group: str, title: str, entries: Entries, paper: str = "") -> Column:
    return Column(
        group, title, [Measure(e) if isinstance(e, Cell) else e for e in entries], _parse_figures(paper)
    )


def create_mode_columns(group: str, entries: Entries, paper: str = "") -> list[Column]:
    """The paper's figures, ours in sequence, and ours for single images."""
    entries = list(entries)
    singles = [entry and entry.single for entry in entries]
    return [create_column(group, "in sequence", entries, paper), create_column(group, "single", singles)]


def tune_cells(cells: Iterable[Cell], **choices: Sequence[int]) -> list[Measure]:
    return [Measure(cell).best_of(**choices) for cell in cells]


def create_recognizer_columns(cells: Iterable[Cell], quick: bool = False) -> list[Column]:
    """`Recognizer()` on the same splits. A quick run leaves out those that teach most of the views."""

    def to_recognizer_cell(cell: Cell) -> Cell | None:
        is_large = isinstance(cell.split, Share) and cell.split.share > 0.5
        return None if quick and is_large else Cell(cell.data, cell.split, "recognizer")

    return create_mode_columns("Recognizer", map(to_recognizer_cell, cells))


def create_quoted_column(system: str, figures: str) -> Column:
    return Column(system, "quoted", _parse_figures(figures))


def _parse_figures(text: str) -> list[float | None]:
    return [None if token == "-" else float(token) for token in text.split()]
