"""The first paper's §7.3 and §7.4: what feedback, the hierarchy and the order of views are good for."""

from viewtrace.experiments.cells import Cell
from viewtrace.experiments.papers.columns import (
    SHARE_ROWS,
    TCG_COIL,
    TCG_ETH,
    WINNERS,
    create_column,
    create_mode_columns,
    create_quoted_column,
    tune_cells,
    vary_share,
)
from viewtrace.experiments.splits import Share, Shuffled, Split
from viewtrace.experiments.tables import Column, Experiment, Measure, Table

_SETS = ["ETH-80", "COIL-100"]
_FAMILIES = (("apple", "pear", "tomato"), ("cow", "dog", "horse"))
_TABLE_7 = {
    "arch-1": "56.19 70.03 80.17 90.12 91.96 91.88 90.38 92.27 95.42 94.38 96.56",
    "arch-2": "53.65 73.45 81.25 90.86 94.55 94.48 94.88 94.53 98.33 96.09 96.88",
    "arch-3": "49.65 61.09 71.32 92.30 96.21 94.84 94.94 97.81 97.81 97.81 97.19",
    "arch-4": "41.67 49.05 47.43 90.59 94.78 87.34 87.50 88.59 92.29 92.97 96.56",
    "default": "48.43 62.40 71.70 94.53 98.48 98.23 98.75 98.67 99.38 97.97 98.44",
}
_TABLE_8 = {
    "arch-1": "60.69 75.63 90.27 97.91 99.58 99.88 99.97 99.83 100.00 100.00 100.00",
    "arch-2": "58.83 74.90 89.86 97.63 99.64 99.86 100.00 99.76 100.00 100.00 100.00",
    "arch-3": "60.29 77.22 91.92 98.46 99.48 99.91 99.94 99.97 100.00 100.00 100.00",
    "arch-4": "55.59 68.10 81.20 95.58 98.58 99.35 98.83 99.38 98.95 99.57 98.71",
    "default": "59.24 75.47 88.48 97.60 99.16 99.70 99.75 99.86 100.00 99.93 100.00",
}
_TABLE_9 = {
    "arch-1": "49.13 62.70 68.16 81.25 83.26 84.17 83.25 84.30 88.44 88.12 92.19",
    "arch-2": "47.31 61.12 67.19 78.63 81.56 81.61 80.62 81.80 86.46 87.19 90.31",
    "arch-3": "46.60 59.21 65.73 80.00 81.88 82.34 82.19 83.44 85.83 88.91 90.94",
    "arch-4": "36.76 45.49 44.62 77.38 80.49 79.27 80.06 82.03 82.81 84.53 90.62",
    "default": "43.40 58.82 63.85 79.14 81.25 82.86 82.81 83.36 86.25 87.03 90.00",
}
_BEST_K = "ϑ_P = 0.01. As in the paper, the best K is chosen on the test set."


def table_6(quick: bool) -> Experiment:
    cells = [TCG_ETH, TCG_COIL]
    columns = create_mode_columns(
        "Codebook look-up", [cell.using(look_up=True) for cell in cells], "83.25 99.50"
    )
    columns.append(create_column("No feedback", "single", [cell.single for cell in cells], "83.75 99.64"))
    protocol = "TCG, half of the views taught. Look-up activates just the nearest pattern above level 0."
    return Experiment(
        "Without weighted inputs, or without feedback", protocol, [Table("Set", _SETS, columns)]
    )


def unrestricted_feedback(quick: bool) -> Experiment:
    return _declare_overexcitation("Feedback to inactive neurons too", 0.5, feedback="unrestricted")


def no_inhibition(quick: bool) -> Experiment:
    # Ranking every neuron takes time that grows with the square of their number.
    return _declare_overexcitation("No inhibition", 0.05 if quick else 0.5, winners=None)


def table_7(quick: bool) -> Experiment:
    columns = [column for name in _TABLE_7 for column in _create_feedback_columns(name, quick)]
    protocol = f"TCG on ETH-80, in sequence; tcg-9 has the single images. {_BEST_K}"
    return Experiment("Architectures on ETH-80", protocol, [Table("Taught", SHARE_ROWS, columns)])


def table_8(quick: bool) -> Experiment:
    columns = [
        each
        for name in _TABLE_8
        for each in create_mode_columns(name, _create_share_cells(TCG_COIL, name), _TABLE_8[name])
    ]
    protocol = "TCG on COIL-100 with ϑ_P = 0.01 and K = 1."
    return Experiment("Architectures on COIL-100", protocol, [Table("Taught", SHARE_ROWS, columns)])


def table_9(quick: bool) -> Experiment:
    columns = [column for name in _TABLE_9 for column in _create_single_columns(name, quick)]
    protocol = f"TCG on ETH-80, single images. {_BEST_K}"
    return Experiment("Architectures without feedback", protocol, [Table("Taught", SHARE_ROWS, columns)])


def table_10(quick: bool) -> Experiment:
    cell = TCG_ETH.using(clear_history=False, train_memory=35, prune_below=0.01, quantize_top=False)
    blocks, seeds = ("object", "category", "family", "all"), range(1 if quick else 10)
    orders: list[tuple[Split, ...]] = [tuple(Shuffled(b, seed, _FAMILIES) for seed in seeds) for b in blocks]
    fixed = [Measure(cell, splits=splits) for splits in [(), *orders]]
    tuned = [each.best_of(winners=(4, 12, 18, 26, 38, 52) if quick else WINNERS) for each in fixed]
    columns = [create_column("Best K", "in sequence", tuned, "98.06 81.25 86.56 50.63 20.45")]
    return Experiment(
        "Shuffled training",
        f"TCG on ETH-80, half of the views taught, T_tr = 35, the history never cleared, and a top "
        f"pattern for each view. {_BEST_K} Shuffles for each row: {len(seeds)}; the paper has 10. "
        "The families are fruit and animals.",
        [Table("Shuffled within", ["nothing", *blocks], columns + create_mode_columns("K=18", fixed))],
    )


def table_11(quick: bool) -> Experiment:
    columns = [
        *(column._replace(group="In sequence") for column in _create_feedback_columns("default", quick)),
        *(column._replace(group="Single, arch-1") for column in _create_single_columns("arch-1", quick)),
        create_quoted_column("HTM", "60.20 67.00 69.90 86.00 89.10 90.80 92.10 93.20 94.00 94.40 96.30"),
    ]
    protocol = f"ETH-80. {_BEST_K} HTM is Numenta's vision toolkit, as the paper measured it."
    return Experiment("The TCG beside HTM", protocol, [Table("Taught", SHARE_ROWS, columns)])


def _declare_overexcitation(title: str, share: float, **change: object) -> Experiment:
    cells = [cell.on(Share(share)).using(**change) for cell in (TCG_ETH, TCG_COIL)]
    columns = create_mode_columns("TCG", cells, "12.5 1")
    protocol = f"{share:.0%} of the views taught. The paper finds that the first label stays on: chance."
    return Experiment(title, protocol, [Table("Set", _SETS, columns)])


def _create_share_cells(cell: Cell, architecture: str) -> list[Cell]:
    return vary_share(cell.using(architecture=architecture, prune_below=0.01))


def _create_feedback_columns(name: str, quick: bool) -> list[Column]:
    return _create_winner_columns(
        name, _create_share_cells(TCG_ETH, name), (2, 4, 8, 12, 18, 26) if quick else WINNERS, _TABLE_7
    )


def _create_single_columns(name: str, quick: bool) -> list[Column]:
    return _create_winner_columns(
        name, _create_share_cells(TCG_ETH.single, name), (2, 18) if quick else WINNERS, _TABLE_9
    )


def _create_winner_columns(
    name: str, cells: list[Cell], winners: tuple, paper: dict[str, str]
) -> list[Column]:
    return [
        create_column(name, "best K", tune_cells(cells, winners=winners), paper[name]),
        create_column(name, "K=18", cells),
    ]
