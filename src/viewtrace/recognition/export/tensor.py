"""NumPy-style expressions that record ONNX operators instead of computing values.

Every value is float32, including masks (0 or 1) and indices, which are exact below 2**24. An `axis` is the
last one by default, and reductions keep it.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

type Operand = Tensor | np.ndarray | np.floating | float

_sequence_numbers = itertools.count()


def _define_operator(operator: str, is_reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: Tensor(operator, *((other, self) if is_reflected else (self, other)))


def _define_comparison(operator: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: Tensor(operator, self, other).to_float()


def _define_function(operator: str) -> Callable[[Tensor], Tensor]:
    return lambda self: Tensor(operator, self)


class Tensor:
    """The output `output_index` of an ONNX node. An input that is None is an omitted optional one."""

    __array_ufunc__ = None  # so that `ndarray * Tensor` calls `__rmul__`

    def __init__(self, operator: str, *inputs: Any, output_index: int = 0, **attributes: Any) -> None:
        self.operator, self.output_index, self.attributes = operator, output_index, attributes
        self.inputs: list[Tensor | None] = [
            each if each is None or isinstance(each, Tensor) else create_constant(each) for each in inputs
        ]
        self.sequence_number = next(_sequence_numbers)  # increases in topological order

    __add__, __radd__ = _define_operator("Add"), _define_operator("Add")
    __sub__, __rsub__ = _define_operator("Sub"), _define_operator("Sub", is_reflected=True)
    __mul__, __rmul__ = _define_operator("Mul"), _define_operator("Mul")
    __truediv__, __rtruediv__ = _define_operator("Div"), _define_operator("Div", is_reflected=True)
    __matmul__, __rmatmul__ = _define_operator("MatMul"), _define_operator("MatMul", is_reflected=True)
    __gt__, __ge__ = _define_comparison("Greater"), _define_comparison("GreaterOrEqual")
    __lt__, __le__ = _define_comparison("Less"), _define_comparison("LessOrEqual")
    equals = _define_comparison("Equal")
    minimum, maximum = _define_operator("Min"), _define_operator("Max")
    __neg__, __abs__, floor = _define_function("Neg"), _define_function("Abs"), _define_function("Floor")
    exp, log, sqrt = _define_function("Exp"), _define_function("Log"), _define_function("Sqrt")
    sigmoid, transpose = _define_function("Sigmoid"), _define_function("Transpose")

    def __pow__(self, exponent: int) -> Tensor:
        return self if exponent == 1 else self * self ** (exponent - 1)

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.maximum(low).minimum(high)

    def round(self) -> Tensor:
        return (self + 0.5).floor()

    def to_float(self) -> Tensor:
        return Tensor("Cast", self, to=TensorProto.FLOAT)

    def reshape(self, *shape: int) -> Tensor:
        return Tensor("Reshape", self, to_integers(shape))

    def unsqueeze(self, axis: int) -> Tensor:
        return Tensor("Unsqueeze", self, to_integers([axis]))

    def sum(self, axis: int = -1, keepdims: bool = True) -> Tensor:
        return Tensor("ReduceSum", self, to_integers([axis]), keepdims=int(keepdims))

    def max(self, axis: int = -1, keepdims: bool = True) -> Tensor:
        return Tensor("ReduceMax", self, axes=[axis], keepdims=int(keepdims))

    def min(self, axis: int = -1) -> Tensor:
        return Tensor("ReduceMin", self, axes=[axis])

    def argmax(self, axis: int = -1, keepdims: bool = True) -> Tensor:
        return Tensor("ArgMax", self, axis=axis, keepdims=int(keepdims)).to_float()

    def average(self, weights: Tensor) -> Tensor:
        return (self * weights).sum() / weights.sum()

    def find_largest(self, count: int) -> Tensor:
        """The indices of each row's `count` largest values, in descending order of value."""
        return Tensor("TopK", self, to_integers([count]), axis=-1, output_index=1).to_float()

    def take(self, indices: Any, axis: int | None = None) -> Tensor:
        """`numpy.take`: without `axis`, `indices` are into the flattened tensor."""
        source = self.reshape(-1) if axis is None else self
        return Tensor("Gather", source, to_integers(indices), axis=axis or 0)

    def take_rows(self, indices: Tensor) -> Tensor:
        return self.take(indices.reshape(-1), axis=0)

    def take_along_rows(self, indices: Tensor) -> Tensor:
        """`numpy.take_along_axis` on axis 1."""
        return Tensor("GatherElements", self, to_integers(indices), axis=1)

    def sum_by_index(self, indices: Tensor, count: int) -> Tensor:
        """(rows, `count`): for each row, `numpy.bincount` of `indices` with these weights."""
        # OpenCV 5.1 requires at least as many output columns as index columns, so `self` pads the output.
        zeros = 0 * concatenate([self.sum() * np.zeros((1, count)), self], axis=1)
        sums = Tensor("ScatterElements", zeros, to_integers(indices), self, axis=1, reduction="add")
        return Tensor("Slice", sums, to_integers([0]), to_integers([count]), to_integers([1]))

    def pool(self, operator: str, size: int, stride: int = 1, padding: int = 0) -> Tensor:
        """Apply "MaxPool" or "AveragePool" to an NCHW tensor."""
        return Tensor(operator, self, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[padding] * 4)

    def downsample(self, factor: int) -> Tensor:
        return self.pool("AveragePool", factor, stride=factor)

    def upsample(self, factor: int, mode: str = "linear") -> Tensor:
        return Tensor("Resize", self, None, [1, 1, factor, factor], mode=mode)

    def sample(self, points: Complex, padding_mode: str) -> Tensor:
        """Interpolate an NCHW tensor at `points` (rows, columns), which are -1 and 1 at its edges."""
        grid = concatenate([points.real.unsqueeze(2), points.imag.unsqueeze(2)], axis=2).unsqueeze(0)
        return Tensor("GridSample", self, grid, padding_mode=padding_mode)


@dataclass(frozen=True)
class Complex:
    """A complex tensor, which ONNX operators do not support. It must be the left operand."""

    real: Tensor
    imag: Tensor

    def map(self, function: Callable[..., Tensor], *arguments: Any) -> Complex:
        return Complex(function(self.real, *arguments), function(self.imag, *arguments))

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex | Operand) -> Complex:
        if not isinstance(other, Complex):
            return self.map(Tensor.__mul__, other)
        return Complex(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )

    def __truediv__(self, divisor: Operand) -> Complex:
        return self.map(Tensor.__truediv__, divisor)

    def __abs__(self) -> Tensor:
        return self.squared_norm.sqrt()

    @property
    def squared_norm(self) -> Tensor:
        return self.real**2 + self.imag**2

    @property
    def max_component(self) -> Tensor:
        return self.real.maximum(self.imag)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def divide_components(self, divisor: Complex) -> Complex:
        return Complex(self.real / divisor.real, self.imag / divisor.imag)


def create_constant(value: Any, dtype: Any = np.float32) -> Tensor:
    return Tensor("Constant", value=np.asarray(value, dtype))


def create_compact_constant(array: np.ndarray) -> Tensor:
    """A float32 tensor that the file stores in the dtype of `array`."""
    return create_constant(array, array.dtype).to_float()


def create_complex_constant(value: complex) -> Complex:
    return Complex(create_constant([[value.real]]), create_constant([[value.imag]]))


def to_integers(values: Any) -> Tensor:
    """An int64 tensor, for an operator's indices, axes or shape."""
    if isinstance(values, Tensor):
        return Tensor("Cast", values, to=TensorProto.INT64)
    return create_constant(values, np.int64)


def concatenate(parts: list[Any], axis: int) -> Tensor:
    return Tensor("Concat", *parts, axis=axis)


def select[T: (Tensor, Complex)](mask: Tensor, if_true: T, if_false: T) -> T:
    """`numpy.where`, for finite values."""
    return if_true * mask + if_false * (1 - mask)
