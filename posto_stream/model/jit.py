"""How this package compiles Python: one set of options, and the few instructions that numba lacks.

Arithmetic is strict IEEE (no fastmath), so a NaN stays a NaN and a vectorised loop gives the same bits
as a scalar one.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import sigutils, types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, is_jitted

from posto_stream.model.code_cache import CodeCache, cache_folder

__all__ = [
    "bits_of",
    "cache_folder",
    "call_address",
    "compiled",
    "compiled_callback",
    "float_of",
    "fma",
    "inlined",
    "instruction",
    "select",
    "wide_vectors",
]


def compiled(target: Any = None, /, **options: Any) -> Any:
    """`@compiled`, `@compiled(signature)` or `@compiled(option=...)`: cached, and free of the GIL."""

    def decorate(function: Callable[..., Any], signature: Any = target) -> Any:
        defaults: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        dispatcher: Any = numba.njit(**(defaults | options))(function)
        if is_jitted(dispatcher):  # not under NUMBA_DISABLE_JIT
            dispatcher._cache = CodeCache(function)  # type: ignore[attr-defined]
            if signature is not None:
                dispatcher.compile(signature)
                dispatcher.disable_compile()
        return dispatcher

    return decorate(target, None) if hasattr(target, "__code__") else decorate


def inlined(function: Callable[..., Any]) -> Any:
    """For a helper that must vanish into its caller's loop, so that the loop can be vectorised."""
    return compiled(function, forceinline=True)


def compiled_callback(signature: Any) -> Callable[[Callable[..., Any]], CFunc]:
    """A cached C function, whose `.address` compiled code can pass to `call_address`."""

    def decorate(function: Callable[..., Any]) -> CFunc:
        callback: Any = CFunc(function, sigutils.normalize_signature(signature), {}, {"error_model": "numpy"})
        callback._cache = CodeCache(function)
        callback.compile()
        return callback

    return decorate


def instruction(typer: Callable[..., Any]) -> Any:
    """As `intrinsic`, but typed for callers, who do not pass the typing context."""
    return intrinsic(typer)


@instruction
def wide_vectors(typing_context: Any) -> Any:
    """Lets the calling function use 512-bit vectors, which LLVM avoids by default even where they exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # llvmlite's own `add` admits only attributes that have no value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return types.void(), generate


@instruction
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


def _bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@instruction
def bits_of(typing_context: Any, value: Any) -> Any:
    """A double's bits, as an int64."""
    return types.int64(types.float64), _bitcast


@instruction
def float_of(typing_context: Any, bits: Any) -> Any:
    """The double that has these 64 bits."""
    return types.float64(types.int64), _bitcast


@instruction
def call_address(typing_context: Any, address: Any, *arguments: Any) -> Any:
    """Calls a void C function. Arrays go as data pointers, integers as int64 and floats as float64."""

    def convert(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.CPointer):
            return value
        return context.cast(
            builder, value, kind, types.float64 if isinstance(kind, types.Float) else types.int64
        )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        passed = [
            convert(context, builder, kind, builder.extract_value(values[1], index))
            for index, kind in enumerate(signature.args[1])
        ]
        prototype = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
        builder.call(builder.inttoptr(values[0], prototype.as_pointer()), passed)
        return context.get_dummy_value()

    return types.void(types.int64, types.StarArgTuple.from_types(arguments)), generate


@instruction
def select(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice between two numbers that are both computed: no branch, and quicker to compile than one."""
    kind = typing_context.unify_pairs(types.unliteral(if_true), types.unliteral(if_false))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments)

    return kind(types.boolean, kind, kind), generate
