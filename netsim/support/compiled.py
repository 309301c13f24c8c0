"""How netsim uses Numba: the decorators of kernels, and the record arrays that they work on."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import lower_builtin, overload, register_jitable, type_callable

from netsim.support.kernel_cache import keep_on_disk
from netsim.support.lowering import UnsignedIndices

Function = TypeVar("Function", bound=Callable[..., Any])
Record: TypeAlias = Any  # one row of a record array; its fields are named where the dtype is defined
Records: TypeAlias = Any

CACHE_LINE, _HUGE_PAGE = 64, 2**21  # bytes

# Reference counts on the state's arrays would cost more than the model itself. Without them, code cannot allocate.
_NO_ALLOCATION = {"_nrt": False, "error_model": "numpy", "pipeline_class": UnsignedIndices}
INLINED = {"forceinline": True, "no_cfunc_wrapper": True, **_NO_ALLOCATION}


def _cached(function: Function, **options: Any) -> Function:
    compiled = numba.njit(no_cfunc_wrapper=True, **options)(function)
    if not numba.config.DISABLE_JIT:
        keep_on_disk(compiled)
    return compiled


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It works in place and cannot allocate."""
    return _cached(function, nogil=True, **_NO_ALLOCATION)


def allocating_kernel(function: Function) -> Function:
    """Compile a function that Python calls, for set-up work that makes arrays."""
    return _cached(function, nogil=True)  # so that progress is shown meanwhile


def inlined(function: Function) -> Function:
    """Leave a function plain Python, and also compile it into any kernel that calls it."""
    return register_jitable(**INLINED)(function)


def not_inlined(function: Function) -> Function:
    """Like `inlined`, but kernels call one copy of the function. That saves compiling a long one for each caller."""
    return register_jitable(**INLINED | {"forceinline": False})(function)


def compiled_as(in_kernels: Callable[..., Any]) -> Callable[[Function], Function]:
    """Make kernels use another function in place of the decorated one, which Python still uses."""

    def register(function: Function) -> Function:
        overload(function, jit_options=INLINED, strict=False)(lambda *_: in_kernels)
        return function

    return register


def inlined_view(function: Function) -> Function:
    """Inline a function that returns a slice. A kernel may do that only if the body is pasted in."""
    return register_jitable(inline="always", _nrt=True)(function)


def span(array: np.ndarray, first: int, count: int) -> np.ndarray:
    """Return `count` entries of a flat array from `first` on. Unlike a slice, it costs no tests of its ends."""
    return array[first : first + count]


@type_callable(span)
def _type_of_span(_context: Any) -> Any:
    return lambda array, _first, _count: array


@lower_builtin(span, types.Array, types.Integer, types.Integer)
def _lower_span(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    view = context.make_array(signature.args[0])(context, builder, arguments[0])
    first, count = (context.cast(builder, arguments[each], signature.args[each], types.intp) for each in (1, 2))
    if numba.config.BOUNDSCHECK:
        cgutils.do_boundscheck(context, builder, builder.add(first, count), builder.add(view.nitems, count.type(1)))
    view.data, view.nitems = builder.gep(view.data, [first]), count
    view.shape = builder.insert_value(view.shape, count, 0)
    return impl_ret_borrowed(context, builder, signature.return_type, view._getvalue())


class Row(np.void):  # type: ignore[misc]  # as np.record does
    """A Row is a record whose fields are properties, which plain Python reads six times as fast as NumPy's own."""

    __slots__ = ()


def _field(name: str) -> property:
    return property(itemgetter(name), lambda row, value: row.__setitem__(name, value))


def record_type(**fields: Any) -> np.dtype:
    """Return the dtype of a record with these fields, which kernels and plain Python read alike."""
    # In plain Python a field named `size`, say, would silently read as NumPy's attribute.
    assert not any(hasattr(np.void, name) for name in fields), "a field's name is taken by NumPy"
    for name in fields:
        setattr(Row, name, _field(name))
    return np.dtype((Row, np.dtype(list(fields.items()), align=True)))


def on_cache_lines(length: int, dtype: np.dtype) -> Records:
    """Return zeros that start where a cache line does. In NumPy's own, a 64-byte record would take two."""
    size = length * dtype.itemsize
    # NumPy asks the system for huge pages from two of them on, and those make scattered reads much quicker.
    boundary = _HUGE_PAGE if size > _HUGE_PAGE // 8 else CACHE_LINE
    memory = np.zeros(size + 2 * boundary, np.uint8)
    return np.ndarray(length, dtype, memory, -memory.ctypes.data % boundary)


def aligned(array: Records) -> Records:
    """Return a copy of an array that starts on a cache line, and on a huge page if it is large."""
    copy = on_cache_lines(array.size, array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def records(shape: int | tuple[int, ...], dtype: np.dtype, **fields: Any) -> Records:
    """Return a record array that is zero except for the given fields."""
    array = np.zeros(shape, dtype)
    for name, value in fields.items():
        array[name] = value
    return array
