"""Processor operations that Numba lacks: prefetching, atomic loads and stores, and yielding the core."""

import ctypes
import sys
from functools import partial
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from netsim.support.arithmetic import ceil_div
from netsim.support.compiled import CACHE_LINE

_yield = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
binding.add_symbol("netsim_yield_core", ctypes.cast(_yield, ctypes.c_void_p).value)
yield_core = numba.types.ExternalFunction("netsim_yield_core", numba.int32())


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [context.cast(builder, arguments[1], signature.args[1], numba.intp)])


def _prefetch_lines(context: Any, builder: Any, signature: Any, arguments: Any, lines: int) -> None:
    # The page before an array is often not mapped, and then each prefetch there would walk the page tables.
    index, zero = arguments[1], arguments[1].type(0)
    arguments = arguments[0], builder.select(builder.icmp_signed("<", index, zero), zero, index)
    word, start = ir.IntType(32), builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
    declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
    for line in range(lines):
        address = builder.gep(start, [word(line * CACHE_LINE)])
        builder.call(function, [address, word(1), word(3), word(1)])  # for writing, high locality, data cache


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading an element of a flat array into the cache. Any index is safe."""
    lines = ceil_div(as_dtype(array.dtype).itemsize, CACHE_LINE)
    return numba.void(array, index), partial(_prefetch_lines, lines=lines)


@intrinsic
def prefetch_first_line(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading only the first cache line of an element."""
    return numba.void(array, index), partial(_prefetch_lines, lines=1)


@intrinsic
def publish(_typing: Any, array: Any, index: Any, _value: Any) -> Any:
    """Store a 64-bit integer with release ordering: whoever observes it also sees this thread's earlier writes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store_atomic(arguments[2], _address(context, builder, signature, arguments), "release", 8)

    return numba.void(array, index, numba.int64), generate


@intrinsic
def observe(_typing: Any, array: Any, index: Any) -> Any:
    """Load, with acquire ordering, a 64-bit integer that another thread has published."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, arguments), "acquire", 8)

    return numba.int64(array, index), generate


@intrinsic
def select(_typing: Any, _condition: Any, _if_true: Any, _if_false: Any) -> Any:
    """Choose one of two integers without a branch, where the processor could not predict the condition."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return numba.int64(numba.boolean, numba.int64, numba.int64), generate
