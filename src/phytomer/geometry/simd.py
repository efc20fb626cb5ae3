"""A float32 SIMD vector type for kernels, in which loops that LLVM cannot vectorize stay fast.

Vectors support `+`, `-` and `*`. LLVM splits them to fit the registers of any processor. Loads and
stores take an offset in a C-contiguous float32 array, and do not check its bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, extending, types
from numba.core.datamodel import models

LANE_COUNT = 16
_IR_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)


class _VectorType(types.Type):
    """The Numba type of `LANE_COUNT` float32 values."""


_VECTOR = _VectorType("phytomer_vector")
extending.register_model(_VectorType)(
    lambda manager, vector_type: models.PrimitiveModel(manager, vector_type, _IR_VECTOR)
)


def _define_intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """Return the kernel function whose signature and code generator `define` returns."""
    return extending.intrinsic(define)


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _IR_VECTOR.as_pointer())


def _is_float_array(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@_define_intrinsic
def load_vector(_: Any, array: Any, offset: Any) -> Any:
    """Return the `LANE_COUNT` items of `array` that start at the flat `offset`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, arguments), align=4)

    return (_VECTOR(array, types.intp), generate_code) if _is_float_array(array) else None


@_define_intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` to the items of `array` that start at the flat `offset`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_address(context, builder, signature, arguments), align=4)

    signature = types.void(array, types.intp, _VECTOR)
    return (signature, generate_code) if _is_float_array(array) else None


@_define_intrinsic
def broadcast_scalar(_: Any, value: Any) -> Any:
    """Return the vector that has `value` in every lane."""

    def generate_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vector = builder.insert_element(_IR_VECTOR(None), arguments[0], cgutils.int32_t(0))
        zero_indices = ir.VectorType(cgutils.int32_t, LANE_COUNT)(None)
        return builder.shuffle_vector(vector, vector, zero_indices)

    return _VECTOR(types.float32), generate_code


@_define_intrinsic
def select_less(_: Any, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
    """Return `np.where(left < right, if_less, otherwise)` for four vectors."""

    def generate_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return _VECTOR(*[_VECTOR] * 4), generate_code


@_define_intrinsic
def is_any_less(_: Any, left: Any, right: Any) -> Any:
    """Return whether any lane of the vector `left` is less than that lane of `right`."""

    def generate_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(LANE_COUNT))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_VECTOR, _VECTOR), generate_code


def _register_operator(function: Callable[..., Any], instruction: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return _VECTOR if left == right == _VECTOR else None

    def generate_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])

    extending.type_callable(function)(lambda _: infer_type)
    extending.lower_builtin(function, _VECTOR, _VECTOR)(generate_code)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
