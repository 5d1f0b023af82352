"""The first paper's §7.1 and §7.2: what each parameter does. Half of the views are taught throughout."""

from viewtrace.experiments.papers.columns import (
    TCG_COIL,
    TCG_ETH,
    create_column,
    create_mode_columns,
    vary_parameter,
)
from viewtrace.experiments.tables import Experiment, Table

_TABLE_1 = {
    1: """84.69 88.31 90.06 91.12 92.44 93.31 93.56 94.38 95.19 95.31
          95.38 95.88 95.94 96.00 96.06 96.50 96.56 96.81 97.06 97.12""",
    2: """85.25 89.50 91.50 93.19 93.19 93.94 94.75 95.19 95.38 95.94
          96.81 96.38 96.88 96.75 97.06 97.31 97.44 97.94 97.94 98.06""",
    3: """84.88 89.12 91.25 93.25 93.81 94.75 94.88 95.31 95.69 95.81
          96.38 96.12 96.44 97.25 97.44 97.56 97.69 97.69 97.94 98.38""",
    None: """84.88 89.44 91.31 92.50 94.38 95.06 95.12 95.62 95.62 95.94
          96.88 97.25 97.38 98.25 98.62 98.81 98.38 99.06 98.44 98.56""",
}


def table_1(quick: bool) -> Experiment:
    winners, columns = range(1, 21), []
    for groups, paper in _TABLE_1.items():
        cells = vary_parameter(TCG_ETH.using(groups_per_pattern=groups), "winners", winners)
        columns += create_mode_columns(f"N_G={groups or '∞'}", cells, paper)
    return Experiment(
        "Winners K and groups per pattern N_G",
        "TCG on ETH-80, half of the views taught.",
        [Table("K", list(map(str, winners)), columns)],
    )


def table_2(quick: bool) -> Experiment:
    thresholds = (0.75, 0.8, 0.82, 0.84, 0.86, 0.88, 0.9, 0.92, 0.94, 0.96, 0.98, 1.0)
    paper = "14.00 21.69 23.81 24.44 47.06 61.62 77.06 99.06 98.94 98.50 97.31 94.06"
    columns = create_mode_columns(
        "ETH-80", vary_parameter(TCG_ETH, "similarity_threshold", thresholds), paper
    )
    return Experiment(
        "The similarity threshold ϑ_Q",
        "TCG on ETH-80, half of the views taught, K = 18.",
        [Table("ϑ_Q", [f"{threshold:.2f}" for threshold in thresholds], columns)],
    )


def table_3(quick: bool) -> Experiment:
    sizes = (25, 50, 100, 250, 500, 1000)
    eth, coil = "98.81 99.06 87.38 25.12 25.00 56.94", "100.00 100.00 99.42 98.56 98.22 99.47"
    return _declare_on_both_datasets("The largest group size G", "G", "max_group_size", sizes, eth, coil)


def table_4(quick: bool) -> Experiment:
    eth, coil = "99.06 98.81 98.38 97.56", "100.00 99.97 99.92 99.97"
    return _declare_on_both_datasets(
        "Pruning weights below ϑ_P", "ϑ_P", "prune_below", (0, 0.001, 0.01, 0.1), eth, coil
    )


def square_graphs(quick: bool) -> Experiment:
    eth, coil = "99.06 99.00", "100.00 99.89"
    return _declare_on_both_datasets(
        "Graphs of five jets", "Graphs", "features", ("parquet", "square"), eth, coil
    )


def memories(quick: bool) -> Experiment:
    train, test = ((2, 4, 10, 20), (2, 6, 20)) if quick else (range(2, 21, 2),) * 2
    tables = []
    for winners in (2, 10, 18):
        cells = vary_parameter(TCG_ETH.using(winners=winners), "train_memory", train)
        columns = [
            create_column("in sequence", f"T_te={memory}", [cell.using(memory=memory) for cell in cells])
            for memory in test
        ]
        columns.append(create_column("", "single", [cell.single for cell in cells]))
        tables.append(Table("T_tr", list(map(str, train)), columns, f"K = {winners}"))
    return Experiment(
        "Memory in training against memory in testing",
        "TCG on ETH-80, half of the views taught. The paper gives the trends alone: a long T_tr helps, "
        "and a long T_te hurts unless K is 2.",
        tables,
    )


def _declare_on_both_datasets(
    title: str, symbol: str, name: str, values: tuple, eth: str, coil: str
) -> Experiment:
    columns = create_mode_columns("ETH-80", vary_parameter(TCG_ETH, name, values), eth)
    columns += create_mode_columns("COIL-100", vary_parameter(TCG_COIL, name, values), coil)
    protocol = "TCG, half of the views taught. K is 18 on ETH-80 and 1 on COIL-100."
    return Experiment(title, protocol, [Table(symbol, list(map(str, values)), columns)])
