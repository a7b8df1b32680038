"""Run a compiled loop body on Numba's CPU threads.

`prange` cannot take nested tuples of arrays, and optimises its body several times over. So the
body is compiled once, on its own, and one shared parallel loop calls it through a pointer.
"""

import ctypes
import os
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ermas_envs.kernel_cache import cache_on_disk

_WORD = ir.IntType(64)
_CALLBACK = ir.FunctionType(_WORD, [_WORD, _WORD])


def thread_count() -> int:
    """The number of threads that run a kernel. Call this, and never `numba.get_num_threads`."""
    _start_threads()
    return int(numba.get_num_threads())


@cache
def _start_threads() -> None:
    """Starting Numba's threads overwrites OpenMP's count, which is torch's too. So put it back."""
    if os.name != "posix":
        return
    with suppress(ImportError, AttributeError):  # Then Numba does not use OpenMP.
        openmp = ctypes.CDLL(None)  # Numba uses torch's library if that is loaded, or else its own.
        if not hasattr(openmp, "omp_get_max_threads"):
            openmp = ctypes.CDLL(import_module("numba.np.ufunc.omppool").__file__)
        before = openmp.omp_get_max_threads()
        numba.get_num_threads()
        openmp.omp_set_num_threads(before)


@intrinsic  # type: ignore[untyped-decorator]
def pointers_to(typing_context: Any, body: Any, args: Any) -> Any:
    """Addresses of `args` and of a C function `(index, address) → failed` that calls `body`.

    A third number is how many bytes `args` take.
    """
    compiled = body.dispatcher.get_compile_result(types.none(types.int64, *args))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = cgutils.alloca_once_value(builder, values[1])
        callback = ir.Function(builder.module, _CALLBACK, builder.module.get_unique_name("body"))
        callback.linkage = "internal"
        inner = ir.IRBuilder(callback.append_basic_block())
        index, address = callback.args
        loaded = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, stored.type)))
        context.add_linking_libs([compiled.library])
        status, _ = context.call_internal_no_propagate(
            inner, compiled.fndesc, compiled.signature, [index, *loaded]
        )
        inner.ret(inner.zext(status.is_error, _WORD))
        addresses = [builder.ptrtoint(stored, _WORD), builder.ptrtoint(callback, _WORD)]
        size = _WORD(context.get_abi_sizeof(stored.type.pointee))
        return context.make_tuple(builder, signature.return_type, [*addresses, size])

    return types.UniTuple(types.int64, 3)(body, args), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    """Between two addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2]]
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)

    return types.none(types.int64, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def call(typing_context: Any, callback: Any, index: Any, args: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _CALLBACK.as_pointer()), values[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


@cache_on_disk
@numba.njit(parallel=True)  # type: ignore[untyped-decorator]
def spread(count: int, args: int, callback: int) -> int:
    """Call back for every index below `count`, and return how many calls failed."""
    if count == 1:  # No thread is touched, so single environments work in forked processes.
        return call(callback, 0, args)  # type: ignore[no-any-return]
    failures = 0
    for index in numba.prange(count):
        failures += call(callback, index, args)
    return failures
