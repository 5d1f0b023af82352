"""The unit that the runner measures: one model, one split and one inference mode."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from viewtrace.experiments.splits import Split
from viewtrace.models.base import Estimator
from viewtrace.models.methods import Method, get_estimator_class
from viewtrace.runtime.errors import InputError

#: "sequence" is the whole test set as one video; "clips" starts a new video with each object.
InferenceMode = Literal["single", "sequence", "clips"]
#: For each label: (correct count, test image count).
Score = dict[str, tuple[int, int]]
#: (parameter, its values) for each tuned parameter.
Choices = tuple[tuple[str, tuple], ...]

_SEQUENCE_PARAMETERS = {"memory", "feedback"}
_INFERENCE_PARAMETERS = {*_SEQUENCE_PARAMETERS, "winners", "look_up", "roll", "threshold"}


@dataclass(frozen=True)
class Cell:
    """Build one from another: `Cell("eth80", Share(0.5), "tcg").using(winners=4).single`.

    Attributes:
        method: "recognizer", "tcg", "tcn", or a subclass of an estimator. The cache cannot identify a
            subclass's code, so it is measured anew in each run.
        changes: from the method's defaults.
        choices: the values among which some of those changes are tuned. Of cells that differ only in these,
            only the first best score is exact. The others are lower bounds: each stops once it has lost.
    """

    data: str
    split: Split
    method: str | type[Estimator]
    changes: tuple[tuple[str, Any], ...] = ()
    inference_mode: InferenceMode = "sequence"
    choices: Choices = ()

    def __post_init__(self) -> None:
        is_estimator = isinstance(self.method, type) and issubclass(self.method, Estimator)
        if not is_estimator and self.method not in list(Method):
            raise InputError(
                f"A cell's `method` must be one of {', '.join(Method)} or a subclass of an estimator, "
                f"not {self.method!r}."
            )

    def using(self, /, **parameters: Any) -> Self:
        return replace(self, changes=tuple(sorted((dict(self.changes) | parameters).items())))

    def on(self, split: Split) -> Self:
        return replace(self, split=split)

    @property
    def single(self) -> Self:
        return replace(self, inference_mode="single")

    def create_model(self) -> Estimator:
        """Create an unfitted, single-threaded estimator. Parallelism is across cells."""
        kind = get_estimator_class(self.method) if isinstance(self.method, str) else self.method
        return kind().set_params(**dict(self.changes) | {"n_jobs": 1})

    def validate(self) -> None:
        """Raise `InputError` for an invalid parameter, before any computation starts."""
        self.create_model()._reset()

    def get_parameters(self, *, training_only: bool = False) -> dict[str, Any]:
        """Return every parameter that affects the predictions, including defaults."""
        ignored = _SEQUENCE_PARAMETERS if self.inference_mode == "single" else set()
        ignored = {"n_jobs", *(_INFERENCE_PARAMETERS if training_only else ignored)}
        return {
            name: value for name, value in self.create_model().get_params().items() if name not in ignored
        }
