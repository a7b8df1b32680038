"""Vectors of 16 floats for CPU kernels, and a matrix product built from them.

Numba vectorises long loops well, but a network's rows are short. So these functions emit LLVM's
vector instructions themselves. LLVM splits a vector over as many registers as the processor needs.
Vectors support `+`, `-`, `*` and `/`, also with numbers. Positions count entries from the start of
a contiguous array. Nothing is checked, so an array must have room for a whole vector.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ermas_envs.device import Array
from ermas_envs.kernels import rule

WIDTH = 16
CACHE_LINE = 64
TILE_ROWS = 4
"""A matrix product computes this many rows at a time."""

Vector = Any
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_LANE = ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_vector = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def padded(count: int, multiple: int = WIDTH) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(*shape: int) -> Array:
    """Floats that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    floats = np.zeros(size + WIDTH, np.float32)
    return floats[-(floats.ctypes.data // 4) % WIDTH :][:size].reshape(shape)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_LANE, WIDTH)(lanes))


def _repeat(builder: Any, number: Any) -> Any:
    single = builder.insert_element(_FLOATS(None), number, _LANE(0))
    return _shuffle(builder, single, single, [0] * WIDTH)


def _as_vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments, with each number repeated in every lane."""
    return [
        value
        if kind == _vector
        else _repeat(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return _vector if _vector in (left, right) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _as_vectors(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    type_callable(function)(lambda context: result_type)
    for kinds in ((_vector, _vector), (_vector, types.Number), (types.Number, _vector)):
        lower_builtin(function, *kinds)(generate)


for _name in ("add", "sub", "mul"):
    _define_operator(getattr(operator, _name), f"f{_name}")
    _define_operator(getattr(operator, f"i{_name}"), f"f{_name}")
_define_operator(operator.truediv, "fdiv")


def _pointer(context: Any, builder: Any, kind: Any, array: Any, position: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [position])


def _load(builder: Any, pointer: Any, kind: Any = _FLOATS) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def _store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, _FLOATS.as_pointer()), align=1)


@intrinsic  # type: ignore[untyped-decorator]
def load(typing_context: Any, array: Any, position: Any) -> Any:
    """The vector that starts at this position of an array of floats or of bytes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _pointer(context, builder, array, *values)
        if array.dtype == types.float32:
            return _load(builder, pointer)
        return builder.uitofp(_load(builder, pointer, ir.VectorType(ir.IntType(8), WIDTH)), _FLOATS)

    return _vector(array, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(typing_context: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _store(builder, _pointer(context, builder, array, *values[:2]), values[2])

    return types.none(array, types.intp, _vector), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy(typing_context: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """Copy exactly `count` entries between two arrays of one type."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        destination = _pointer(context, builder, target, *values[:2])
        origin = _pointer(context, builder, source, *values[2:4])
        cgutils.raw_memcpy(builder, destination, origin, values[4], target.dtype.bitwidth // 8)

    if target.dtype != source.dtype:
        return None
    return types.none(target, types.intp, source, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start to bring this entry's cache line from memory. The position need not exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_pointer(context, builder, array, *values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _LANE, _LANE, _LANE])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _LANE(0), _LANE(2), _LANE(1)])  # Read, keep, data.

    return types.none(array, types.intp), generate


@rule
def prefetch_row(array: Array, row: int) -> None:
    """Prefetch a row of a three-dimensional array, counting over its first two axes."""
    size, per_line = array.shape[2], CACHE_LINE // array.itemsize
    for offset in range(0, size + per_line - 1 if size else 0, per_line):
        prefetch(array, row * size + offset)


@intrinsic  # type: ignore[untyped-decorator]
def lane_numbers(typing_context: Any) -> Any:
    """0, 1, …, 15"""
    return _vector(), lambda *_: _FLOATS([float(lane) for lane in range(WIDTH)])


@intrinsic  # type: ignore[untyped-decorator]
def repeated(typing_context: Any, number: Any) -> Any:
    return _vector(number), lambda *arguments: _as_vectors(*arguments)[0]


@intrinsic  # type: ignore[untyped-decorator]
def if_less(typing_context: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if left < right else otherwise`. Numbers alone give a number."""
    kinds = (left, right, then, otherwise)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = _as_vectors(context, builder, signature, values)
        chosen = builder.select(builder.fcmp_ordered("<", *vectors[:2]), *vectors[2:])
        return chosen if _vector in kinds else builder.extract_element(chosen, _LANE(0))

    return (_vector if _vector in kinds else types.float32)(*kinds), generate


@rule
def clamp(value: Vector, lowest: Vector, highest: Vector) -> Vector:
    """NaN stays NaN."""
    return if_less(value, lowest, lowest, if_less(highest, value, highest, value))


def _larger(builder: Any, first: Any, second: Any) -> Any:
    """Lane by lane. A NaN in `first` is kept."""
    return builder.select(builder.fcmp_ordered("<", first, second), second, first)


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """A function that combines a vector's lanes in pairs, always in the same order."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        for distance in (8, 4, 2, 1):
            swapped = _shuffle(builder, vector, vector, [k ^ distance for k in range(WIDTH)])
            vector = combine(builder, vector, swapped)
        return builder.extract_element(vector, _LANE(0))

    return intrinsic(lambda typing_context, vector: (types.float32(_vector), generate))


sum_of = _reduction(ir.IRBuilder.fadd)
largest_of = _reduction(_larger)


@intrinsic  # type: ignore[untyped-decorator]
def running_sums(typing_context: Any, vector: Any) -> Any:
    """Each lane plus all the lanes before it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = values[0]
        for distance in (1, 2, 4, 8):
            lanes = [WIDTH + lane - distance for lane in range(WIDTH)]
            sums = builder.fadd(sums, _shuffle(builder, _FLOATS(None), sums, lanes))
        return sums

    return _vector(_vector), generate


@intrinsic  # type: ignore[untyped-decorator]
def _split_exponent(typing_context: Any, vector: Any) -> Any:
    """For positive x: m from √½ to √2, and the whole number e, with x = m·2ᵉ."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(_LANE, WIDTH)
        bits, mantissa_bits = builder.bitcast(values[0], integers), integers([23] * WIDTH)
        root_of_half = integers([int(np.float32(0.5**0.5).view(np.int32))] * WIDTH)
        exponent = builder.ashr(builder.sub(bits, root_of_half), mantissa_bits)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, mantissa_bits)), _FLOATS)
        parts = [mantissa, builder.sitofp(exponent, _FLOATS)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_vector, 2)(_vector), generate


@rule
def log_of(vector: Vector) -> Vector:
    """ln x for positive x, from the series ln m = 2·(z + z³/3 + …) with z = (m − 1)/(m + 1)."""
    mantissa, exponent = _split_exponent(vector)
    z = (mantissa - 1) / (mantissa + 1)
    square = z * z
    series = 2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    return exponent * math.log(2) + z * series


class Matrix(NamedTuple):
    """Entry (i, j) is at position `start + i·down + j·across` of `values`."""

    values: Array
    start: int
    down: int
    across: int


NO_FLOOR = np.float32(-np.inf)


@intrinsic  # type: ignore[untyped-decorator]
def multiply(
    typing_context: Any, target: Any, base: Any, left: Any, right: Any, sizes: Any, floor: Any
) -> Any:
    """target = max(base + left·right, floor). Only in the `Matrix` `left` may `across` not be 1.

    `sizes` are the target's rows and columns, and the length of each sum. The rows are rounded up
    to `TILE_ROWS`, and the columns must be whole vectors. Each sum runs from its first term to its
    last, so no entry depends on the sizes or on its place.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        matrices = [
            _entries(context, builder, kind, value)
            for kind, value in zip(signature.args[:4], values, strict=False)
        ]
        rows, columns, depth = cgutils.unpack_tuple(builder, values[4])
        word, lowest = rows.type, _repeat(builder, values[5])
        # A tile's sums must fit in the registers. Only AVX-512 has room for more than a vector.
        is_wide = "+avx512f" in context.codegen().magic_tuple()[2]
        first = word(0)
        for vectors in (4, 2, 1) if is_wide else (1,):
            span = word(vectors * WIDTH)
            last = builder.sub(columns, builder.urem(builder.sub(columns, first), span))
            with (
                cgutils.for_range_slice(builder, first, last, span) as (column, _),
                cgutils.for_range_slice(builder, word(0), rows, word(TILE_ROWS)) as (row, _),
            ):
                tile_rows = [builder.add(row, word(k)) for k in range(TILE_ROWS)]
                tile_columns = [builder.add(column, word(k * WIDTH)) for k in range(vectors)]
                _multiply_tile(builder, matrices, tile_rows, tile_columns, depth, lowest)
            first = last

    sizes = types.UniTuple(types.intp, 3)
    return types.none(target, base, left, right, sizes, types.float32), generate


def _entries(context: Any, builder: Any, kind: Any, matrix: Any) -> Callable[[Any, Any], Any]:
    """A function that gives the address of a `Matrix`'s entry (i, j)."""
    array, start, down, across = cgutils.unpack_tuple(builder, matrix)
    origin = _pointer(context, builder, kind[0], array, start)
    return lambda i, j: builder.gep(
        builder.gep(origin, [builder.mul(i, down)]), [builder.mul(j, across)]
    )


def _multiply_tile(
    builder: Any, matrices: list[Any], rows: list[Any], columns: list[Any], depth: Any, floor: Any
) -> None:
    """Emit the loop for one tile of the target, whose sums stay in registers throughout."""
    target, base, left, right = matrices
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    multiply_add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f32")
    sums = [
        [cgutils.alloca_once_value(builder, _load(builder, base(i, j))) for j in columns]
        for i in rows
    ]
    with cgutils.for_range(builder, depth) as loop:
        vectors = [_load(builder, right(loop.index, j)) for j in columns]
        for i, row in zip(rows, sums, strict=True):
            factor = _repeat(builder, builder.load(left(i, loop.index)))
            for vector, total in zip(vectors, row, strict=True):
                operands = [factor, vector, builder.load(total)]
                builder.store(builder.call(multiply_add, operands), total)
    for i, row in zip(rows, sums, strict=True):
        for j, total in zip(columns, row, strict=True):
            _store(builder, target(i, j), _larger(builder, builder.load(total), floor))
