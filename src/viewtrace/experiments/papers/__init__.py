"""Every experiment of the two papers, by name. The figures quoted in this directory are the papers'.

Each function declares one. Its argument, `quick`, selects fewer folds, seeds and values of K.
"""

from collections.abc import Callable

from viewtrace.experiments.papers import generalization, tcg_parameters, tcg_principles
from viewtrace.experiments.tables import Experiment

EXPERIMENTS: dict[str, Callable[[bool], Experiment]] = {
    "tcg-1": tcg_parameters.table_1,
    "tcg-2": tcg_parameters.table_2,
    "tcg-3": tcg_parameters.table_3,
    "tcg-4": tcg_parameters.table_4,
    "tcg-5": generalization.tcg_table_5,
    "tcg-6": tcg_principles.table_6,
    "tcg-7": tcg_principles.table_7,
    "tcg-8": tcg_principles.table_8,
    "tcg-9": tcg_principles.table_9,
    "tcg-10": tcg_principles.table_10,
    "tcg-11": tcg_principles.table_11,
    "tcg-12": generalization.tcg_table_12,
    "tcg-13": generalization.tcg_table_13,
    "tcg-14": generalization.tcg_table_14,
    "tcn-1": generalization.tcn_table_1,
    "tcn-2": generalization.tcn_table_2,
    "memory": tcg_parameters.memories,
    "square-graphs": tcg_parameters.square_graphs,
    "unrestricted-feedback": tcg_principles.unrestricted_feedback,
    "no-inhibition": tcg_principles.no_inhibition,
    "training-set": generalization.training_set,
    "aloi-half": generalization.aloi_half,
    "rendered-light": generalization.rendered_light,
}
