"""Both papers' experiments on how far the networks generalise, some beside other systems."""

from dataclasses import replace

from viewtrace.experiments.cells import Cell
from viewtrace.experiments.papers.columns import (
    DEGREE_ROWS,
    SHARE_ROWS,
    TCG_COIL,
    TCG_ETH,
    TCN_COIL,
    TCN_ETH,
    WINNERS,
    create_column,
    create_mode_columns,
    create_quoted_column,
    create_recognizer_columns,
    tune_cells,
    vary_angle,
    vary_share,
)
from viewtrace.experiments.papers.sets import LIGHTS
from viewtrace.experiments.splits import Fold, Share
from viewtrace.experiments.tables import Column, Experiment, Measure, Table

_TAUGHT_HALF = Share(0.5, test_on_train=True)
_ALOI = {"viewpoint": "aloi-viewpoint", "illumination": "aloi-illumination"}
_TCG_ALOI = TCG_COIL.using(max_group_size=200, prune_below=0.01)
_WESTPHAL = create_quoted_column(
    "Westphal & Würtz 2009", "99.68 97.97 92.93 88.45 - 83.20 76.61 75.79 72.39 65.63"
)
_TUNED = "As in the paper, the best K and T_te are chosen on the test set."


def tcg_table_5(quick: bool) -> Experiment:
    eth, coil = vary_share(TCG_ETH), vary_share(TCG_COIL)
    on_eth = create_mode_columns(
        "TCG", eth, "27.44 25.95 31.70 87.89 90.98 98.12 99.06 99.30 99.17 95.47 96.25"
    )
    on_coil = create_mode_columns(
        "TCG", coil, "58.00 74.91 88.89 97.46 99.18 99.63 100.00 99.93 99.86 99.93 99.71"
    )
    tables = [
        Table("Taught", SHARE_ROWS, on_eth + create_recognizer_columns(eth, quick), "ETH-80, K = 18"),
        Table("Taught", SHARE_ROWS, on_coil + create_recognizer_columns(coil, quick), "COIL-100, K = 1"),
    ]
    return Experiment("The TCG by the share of views taught", "All other views are tested.", tables)


def tcn_table_1(quick: bool) -> Experiment:
    eth, coil = vary_share(TCN_ETH), vary_share(TCN_COIL)
    on_eth = _create_tcn_columns(
        eth, "63.65 68.32 85.69 98.16 99.06 99.11 99.69 99.53 99.79 99.53 100.00", quick
    )
    on_coil = _create_tcn_columns(
        coil, "61.06 76.57 93.95 97.56 99.58 99.81 99.94 100.00 99.95 100.00 100.00", quick
    )
    tables = [Table("Taught", SHARE_ROWS, on_eth, "ETH-80"), Table("Taught", SHARE_ROWS, on_coil, "COIL-100")]
    return Experiment("The TCN by the share of views taught", f"{_TUNED} tcg-5 has the TCG.", tables)


def tcg_table_13(quick: bool) -> Experiment:
    cells = vary_angle(TCG_COIL)
    columns = [
        *create_mode_columns("TCG", cells, "100.00 98.91 95.87 93.05 88.61 88.89 79.02 81.44 77.28 70.38"),
        *create_recognizer_columns(cells),
        _WESTPHAL,
        create_quoted_column("Linde & Lindeberg 2004", "100.00 99.96 99.88 - 99.37 - 97.99 - - 97.13"),
    ]
    protocol = "COIL-100, K = 1. Westphal's figures are cross-validated; Linde's system sees colour."
    return Experiment("The TCG by the angle between views", protocol, [Table("Angle", DEGREE_ROWS, columns)])


def tcn_table_2(quick: bool) -> Experiment:
    columns = [
        *_create_tcn_columns(
            vary_angle(TCN_COIL), "99.94 99.02 97.08 96.63 91.39 93.95 80.98 83.33 81.10 72.16", quick
        ),
        _WESTPHAL,
        create_quoted_column("Linde & Lindeberg 2012", "100.00 99.96 100.00 - 99.37 - 99.00 - - 97.13"),
    ]
    protocol = f"COIL-100. {_TUNED} tcg-13 has the TCG."
    return Experiment("The TCN by the angle between views", protocol, [Table("Angle", DEGREE_ROWS, columns)])


def tcg_table_14(quick: bool) -> Experiment:
    count = 10 if quick else 80
    folds = tuple(Fold(number, count) for number in range(count))
    categories = ["apple", "car", "cow", "cup", "dog", "horse", "pear", "tomato"]

    def measure_categories(method: str, **parameters: float) -> list[Measure]:
        cell = Cell("eth80-whole", folds[0], method, inference_mode="clips").using(**parameters)
        return [Measure(cell, splits=folds, label=label) for label in [*categories, None]]

    def measure_tcg(winners: int, quantize_top: bool) -> list[Measure]:
        return measure_categories(
            "tcg", similarity_threshold=0.94, winners=winners, quantize_top=quantize_top
        )

    paper = "97.32 100.00 86.59 100.00 92.20 90.73 89.76 97.07 94.21"
    columns = [
        *create_mode_columns("TCG", measure_tcg(38, quantize_top=False), paper),
        *(
            create_column("Quantised top", f"K={each}", measure_tcg(each, quantize_top=True))
            for each in (38, 12)
        ),
        *create_mode_columns("Recognizer", measure_categories("recognizer")),
        create_quoted_column("Donatti 2010", "70.98 98.54 59.02 91.22 60.73 50.73 95.61 74.63 75.18"),
        create_quoted_column("Westphal 2009", "91.22 80.98 49.76 98.05 35.85 57.80 87.80 95.12 74.56"),
        create_quoted_column("Leibe 2003", "91.46 99.51 86.83 100.00 83.66 84.88 99.51 98.29 93.02"),
        create_quoted_column("Suard 2006", "98.29 99.76 84.15 100.00 86.10 86.34 100.00 98.29 94.12"),
    ]
    return Experiment(
        "Leaving objects out",
        f"ETH-80's whole frames, ϑ_Q = 0.94 and K = 38, in {count} folds that each hold out {80 // count} "
        "of the 80 objects; the paper has 80 folds. Each held-out object is a sequence of its own. "
        "The top has a pattern for each view; the quantised top is the default, and is measured in sequence.",
        [Table("Category", [*categories, "all"], columns)],
    )


def tcg_table_12(quick: bool) -> Experiment:
    viewpoint, illumination = _create_aloi_cells(_TCG_ALOI.on(Share(0.25)))
    columns = [
        *create_mode_columns("TCG", [viewpoint, illumination.using(winners=2)], "98.06 98.73"),
        create_quoted_column("HMAX", "80.76 83.13"),
        create_quoted_column("SalBayes", "89.71 75.50"),
        create_quoted_column("SIFT", "70.95 71.47"),
    ]
    protocol = (
        "1,000 objects, G = 200 and ϑ_P = 0.01. The other systems' figures are Elazary & Itti's (2010)."
    )
    return Experiment("ALOI, a quarter taught", protocol, [Table("Varied", list(_ALOI), columns)])


def aloi_half(quick: bool) -> Experiment:
    columns = [
        *create_mode_columns("TCG", _create_aloi_cells(_TCG_ALOI), "99.57 99.37"),
        *create_mode_columns("TCN", _create_aloi_cells(TCN_COIL), "99.59 99.91"),
        *create_mode_columns(
            "TCN, taught views", _create_aloi_cells(TCN_COIL.on(_TAUGHT_HALF)), "99.88 99.97"
        ),
    ]
    protocol = "1,000 objects. The second paper gives no parameters for ALOI, so the TCN has COIL-100's."
    return Experiment("ALOI, half taught", protocol, [Table("Varied", list(_ALOI), columns)])


def training_set(quick: bool) -> Experiment:
    columns = create_mode_columns("TCG", [cell.on(_TAUGHT_HALF) for cell in (TCG_ETH, TCG_COIL)], "100 100")
    columns += create_mode_columns("TCN", [cell.on(_TAUGHT_HALF) for cell in (TCN_ETH, TCN_COIL)], "100 100")
    protocol = "Half of the views are taught, and the same ones are tested."
    return Experiment(
        "The taught views themselves", protocol, [Table("Set", ["ETH-80", "COIL-100"], columns)]
    )


def rendered_light(quick: bool) -> Experiment:
    counts = (1, 2, 3, 4, 6, 12)

    def create_table(data: str, caption: str) -> Table:
        tcg = [Cell(data, Share(count / LIGHTS), "tcg").using(winners=2) for count in counts]
        columns = [
            *create_mode_columns("TCG", tcg),
            *create_mode_columns("TCG, T_tr=1", [cell.using(train_memory=1) for cell in tcg]),
            *create_mode_columns("TCN", [replace(cell, method="tcn") for cell in tcg]),
            *create_recognizer_columns(tcg),
        ]
        return Table("Directions taught", list(map(str, counts)), columns, caption)

    return Experiment(
        "Light direction, on rendered objects",
        f"Not from the papers: rendered objects stand still while a lamp circles them in {LIGHTS} steps. "
        "The steps not taught are tested. K = 2. With T_tr = 1 nothing is grouped over time.",
        [
            create_table("rendered", "50 unrelated objects"),
            create_table("rendered-alike", "5 families of 10 look-alikes"),
        ],
    )


def _create_tcn_columns(cells: list[Cell], paper: str, quick: bool) -> list[Column]:
    quick_winners = (2, 4, 8, 12, 20, 30) if cells[0].data == "eth80" else (1, 2, 4, 8)
    tuned = tune_cells(
        cells, winners=quick_winners if quick else WINNERS, memory=(2,) if quick else (1, 2, 4)
    )
    fixed = create_mode_columns(f"TCN, K={cells[0].get_parameters()['winners']}", cells)
    return [
        create_column("TCN, tuned", "in sequence", tuned, paper),
        *fixed,
        *create_recognizer_columns(cells, quick),
    ]


def _create_aloi_cells(cell: Cell) -> list[Cell]:
    return [replace(cell, data=data) for data in _ALOI.values()]
