"""How kernels are compiled: once, to a fixed signature, into Numba's cache on disk.

Numba checks a cached kernel against its own file alone, so a kernel calls only helpers of the same
file. Code from elsewhere comes in as a typed function argument, as split criteria do.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba import types

from whylift.trees.kernel_cache import load_or_compile

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

integer, real, flag = types.int64, types.float64, types.boolean


def reads(dtype: str, dimensions: int = 1, layout: str = "C") -> Any:
    return types.Array(getattr(types, dtype), dimensions, layout, readonly=True)


def writes(dtype: str, dimensions: int = 1, layout: str = "C") -> Any:
    return types.Array(getattr(types, dtype), dimensions, layout)


def kernel[Function: Callable[..., Any]](
    *arguments: Any, returns: Any = types.void, **options: Any
) -> Callable[[Function], Function]:
    def compile_kernel(function: Function) -> Function:
        if numba.config.DISABLE_JIT:
            return function
        dispatcher = load_or_compile(numba.njit(**_OPTIONS | options), function, returns(*arguments))
        dispatcher.disable_compile()
        return dispatcher

    return compile_kernel


def borrowing[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper that makes no arrays, and so need not count references to those that it is given."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, forceinline=True, **_OPTIONS)(function)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that only kernels of the same file call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


class _Compiled(types.WrapperAddressProtocol):  # type: ignore[misc]
    """A function's address, looked up once rather than on each call from Python."""

    def __init__(self, dispatcher: Any, signature: Any) -> None:
        self._dispatcher, self._numba_type_ = dispatcher, types.FunctionType(signature)
        compiled = dispatcher.overloads[signature.args]
        self._address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)

    def __wrapper_address__(self) -> int:
        return self._address

    def signature(self) -> Any:
        return self._numba_type_.signature


def callback(*arguments: Any, returns: Any = types.void, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A function that kernels of other files take as an argument."""
    compiled = kernel(*arguments, returns=returns, no_cfunc_wrapper=False, **options)
    return lambda function: _Compiled(compiled(function), returns(*arguments))
