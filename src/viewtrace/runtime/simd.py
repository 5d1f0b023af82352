"""Vectors of 16 numbers for Numba kernels.

Numba vectorises plain loops, but cannot hold a tile of sums in registers across a loop. These
few operations can. They emit generic LLVM vector code, which runs on any processor.
They are kept for the speed of `ops/index.py`, which takes a third of the time of faiss's IVF-SQ8 at a
similar recall (`benchmarks/index.py`).

Offsets count elements from the start of a C-contiguous array, and nothing checks them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

# Numba's own annotations count the typing context as an argument.
intrinsic: Any = extending.intrinsic

LANES = 16
_INT32 = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, dtype: types.Number) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _define_intrinsic(result: Any, operands: tuple, emit: Callable) -> tuple:
    """What `intrinsic` expects: `emit(builder, *values)` is given each array as a pointer to its data."""

    def generate(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        values = tuple(
            context.make_array(numba_type)(context, builder, value).data
            if isinstance(numba_type, types.Array)
            else value
            for numba_type, value in zip(signature.args, values, strict=True)
        )
        emitted = emit(builder, *values)
        return context.get_dummy_value() if result == types.none else emitted

    return result(*operands), generate


def _get_vector_pointer(builder: Any, data: Any, offset: Any, element: Any, count: int) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(element, count).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes)))


def _splat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT32(0))
    return _shuffle(builder, vector, vector, [0] * LANES)


def _compare(builder: Any, symbol: str, first: Any, second: Any) -> Any:
    compare = builder.icmp_signed if isinstance(first.type.element, ir.IntType) else builder.fcmp_ordered
    return compare(symbol, first, second)


def _emit_maximum(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(_compare(builder, ">", first, second), first, second)


def _emit_minimum(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(_compare(builder, "<", first, second), first, second)


def _require_contiguous(array: Any) -> Any:
    if array.layout != "C":
        raise TypeError("vector operations need C-contiguous arrays")
    return array


@intrinsic
def load(_: Any, array: Any, offset: Any) -> tuple:
    def emit(builder: Any, data: Any, offset: Any) -> Any:
        return builder.load(_get_vector_pointer(builder, data, offset, data.type.pointee, LANES), align=1)

    return _define_intrinsic(_Vector(array.dtype), (_require_contiguous(array), types.intp), emit)


@intrinsic
def trailing_zeros(_: Any, value: Any) -> tuple:
    """The index of an integer's lowest set bit; for 0, its bit width."""

    def emit(builder: Any, value: Any) -> Any:
        return builder.cttz(value, ir.IntType(1)(0))

    return _define_intrinsic(value, (value,), emit)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> tuple:
    def emit(builder: Any, data: Any, offset: Any, vector: Any) -> Any:
        return builder.store(
            vector, _get_vector_pointer(builder, data, offset, data.type.pointee, LANES), align=1
        )

    return _define_intrinsic(types.none, (_require_contiguous(array), types.intp, _Vector(array.dtype)), emit)


@intrinsic
def broadcast(_: Any, array: Any, offset: Any) -> tuple:
    """One element in every lane."""

    def emit(builder: Any, data: Any, offset: Any) -> Any:
        return _splat(builder, builder.load(builder.gep(data, [offset])))

    return _define_intrinsic(_Vector(array.dtype), (_require_contiguous(array), types.intp), emit)


@intrinsic
def splat(_: Any, value: Any) -> tuple:
    return _define_intrinsic(_Vector(value), (value,), _splat)


@intrinsic
def store_clipped(_: Any, array: Any, offset: Any, vector: Any, shift: Any, low: Any, high: Any) -> tuple:
    """Store `clip(vector >> shift, low, high)` in an array of narrower integers."""

    def emit(builder: Any, data: Any, offset: Any, vector: Any, *scalars: Any) -> Any:
        shift, low, high = (_splat(builder, scalar) for scalar in scalars)
        clipped = _emit_minimum(builder, _emit_maximum(builder, builder.ashr(vector, shift), low), high)
        address = _get_vector_pointer(builder, data, offset, data.type.pointee, LANES)
        return builder.store(builder.trunc(clipped, address.type.pointee), address, align=1)

    return _define_intrinsic(
        types.none, (_require_contiguous(array), types.intp, vector, *[types.int32] * 3), emit
    )


@intrinsic
def store_rounded(_: Any, array: Any, offset: Any, vector: Any) -> tuple:
    """Store float32 as the nearest int16, which they must fit."""

    def emit(builder: Any, data: Any, offset: Any, vector: Any) -> Any:
        # Adding 1.5 × 2²³ leaves the rounded integer in the low bits.
        shifted = builder.fadd(vector, _splat(builder, ir.FloatType()(1.5 * 2**23)), flags=["contract"])
        address = _get_vector_pointer(builder, data, offset, data.type.pointee, LANES)
        bits = builder.bitcast(shifted, ir.VectorType(_INT32, LANES))
        return builder.store(builder.trunc(bits, address.type.pointee), address, align=1)

    return _define_intrinsic(types.none, (_require_contiguous(array), types.intp, vector), emit)


@intrinsic
def fetch_add(_: Any, array: Any, offset: Any) -> tuple:
    """Increment an integer atomically, after this thread's earlier writes. Returns its previous value."""

    def emit(builder: Any, data: Any, offset: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(data, [offset]), data.type.pointee(1), "acq_rel")

    return _define_intrinsic(array.dtype, (_require_contiguous(array), types.intp), emit)


@intrinsic
def increment_if_equal(_: Any, array: Any, offset: Any, expected: Any) -> tuple:
    """Whether an integer had the `expected` value, in which case it was incremented atomically."""

    def emit(builder: Any, data: Any, offset: Any, expected: Any) -> Any:
        successor = builder.add(expected, expected.type(1))
        return builder.extract_value(
            builder.cmpxchg(builder.gep(data, [offset]), expected, successor, "seq_cst"), 1
        )

    return _define_intrinsic(types.boolean, (_require_contiguous(array), types.intp, array.dtype), emit)


@intrinsic
def load_acquire(_: Any, array: Any, offset: Any) -> tuple:
    """Read an integer that other threads increment, before this thread's later reads."""

    def emit(builder: Any, data: Any, offset: Any) -> Any:
        return builder.load_atomic(builder.gep(data, [offset]), "acquire", array.dtype.bitwidth // 8)

    return _define_intrinsic(array.dtype, (_require_contiguous(array), types.intp), emit)


@intrinsic
def to_float(_: Any, vector: Any) -> tuple:
    def emit(builder: Any, vector: Any) -> Any:
        return builder.sitofp(vector, ir.VectorType(ir.FloatType(), LANES))

    return _define_intrinsic(_Vector(types.float32), (vector,), emit)


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> tuple:
    return _define_intrinsic(first, (first, first), _emit_maximum)


@intrinsic
def minimum(_: Any, first: Any, second: Any) -> tuple:
    return _define_intrinsic(first, (first, first), _emit_minimum)


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> tuple:
    return _define_intrinsic(
        vector.dtype, (vector, types.intp), lambda builder, *pair: builder.extract_element(*pair)
    )


@intrinsic
def lanes_above(_: Any, first: Any, second: Any) -> tuple:
    """A bit for each lane in which the first integer is the larger."""

    def emit(builder: Any, first: Any, second: Any) -> Any:
        bits = builder.bitcast(builder.icmp_signed(">", first, second), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return _define_intrinsic(types.int64, (first, first), emit)


@intrinsic
def insert_sorted(_: Any, ranking: Any, value: Any) -> tuple:
    """A descending vector of int32 with `value` inserted and the smallest dropped, without a branch."""

    def emit(builder: Any, ranking: Any, value: Any) -> Any:
        new = _splat(builder, value)
        shifted = _shuffle(builder, ranking, new, [LANES, *range(LANES - 1)])
        return _emit_maximum(builder, ranking, _emit_minimum(builder, shifted, new))

    return _define_intrinsic(ranking, (ranking, types.int32), emit)


@intrinsic
def pair_products(_: Any, codes: Any, offset: Any, query: Any, query_offset: Any) -> tuple:
    """The int32 inner products of 16 pairs of int8 or int16 with one pair of int16."""

    def emit(builder: Any, codes: Any, offset: Any, query: Any, query_offset: Any) -> Any:
        wide = ir.VectorType(_INT32, 2 * LANES)
        pairs = builder.load(
            _get_vector_pointer(builder, codes, offset, codes.type.pointee, 2 * LANES), align=1
        )
        pair = builder.load(builder.bitcast(builder.gep(query, [query_offset]), _INT32.as_pointer()), align=2)
        repeated = builder.bitcast(_splat(builder, pair), ir.VectorType(ir.IntType(16), 2 * LANES))
        products = builder.mul(builder.sext(pairs, wide), builder.sext(repeated, wide))
        even, odd = (_shuffle(builder, products, products, range(first, 2 * LANES, 2)) for first in (0, 1))
        return builder.add(even, odd)

    return _define_intrinsic(
        _Vector(types.int32),
        (_require_contiguous(codes), types.intp, _require_contiguous(query), types.intp),
        emit,
    )


def _overload_operator(symbol: Callable, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, first: Any, second: Any) -> tuple:
        def emit(builder: Any, first: Any, second: Any) -> Any:
            if first.type.element == _INT32:
                return getattr(builder, instruction)(first, second)
            return getattr(builder, "f" + instruction)(first, second, flags=["contract"])

        return _define_intrinsic(first, (first, first), emit)

    @overload(symbol, inline="always")
    def resolve(first: Any, second: Any) -> Callable | None:
        if isinstance(first, _Vector) and first == second:

            def call(first: Any, second: Any) -> Any:
                return apply(first, second)

            return call
        return None


_overload_operator(operator.add, "add")
_overload_operator(operator.iadd, "add")
_overload_operator(operator.mul, "mul")
