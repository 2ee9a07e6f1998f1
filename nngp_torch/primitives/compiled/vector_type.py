"""numba's type for a short vector, its operators, and the pieces of LLVM code that `vectors` uses."""

import operator

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

Builder = ir.IRBuilder


class Vector(types.Type):
    def __init__(self, dtype, lanes):
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, vector):
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def constants(values, bits=32):
    values = list(values)
    return ir.Constant(ir.VectorType(ir.IntType(bits), len(values)), values)


def _in_every_lane(builder, value, lanes):
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, constants([0] * lanes))


def as_vector(context, builder, value, given, vector):
    """A scalar in every lane; a vector as it is."""
    if isinstance(given, Vector):
        return value
    return _in_every_lane(builder, context.cast(builder, value, given, vector.dtype), vector.lanes)


def call_llvm(builder, name, vector, result, arguments):
    kind = "f" if isinstance(vector.dtype, types.Float) else "i"
    name = name.format(f"v{vector.lanes}{kind}{vector.dtype.bitwidth}")
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def address_of(context, builder, array_type, array, index, vector):
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


def mask_of_first(builder, count, lanes):
    limit = ir.IntType(64)(lanes)
    count = builder.select(builder.icmp_signed("<", count, limit), count, limit)
    counts = _in_every_lane(builder, builder.trunc(count, ir.IntType(32)), lanes)
    return builder.icmp_signed("<", constants(range(lanes)), counts)


def define_operators(functions, for_floats, for_integers):
    """Give Python's operators to vectors, by the builder's instructions. One side may be a scalar."""

    def result_type(a, b):
        return next((each for each in (a, b) if isinstance(each, Vector)), None)

    def code(context, builder, signature, values):
        vector = signature.return_type
        sides = (as_vector(context, builder, *each, vector) for each in zip(values, signature.args))
        if isinstance(vector.dtype, types.Float):
            return for_floats(builder, *sides)
        keeps_the_sign = for_integers is Builder.lshr and vector.dtype.signed
        return (Builder.ashr if keeps_the_sign else for_integers)(builder, *sides)

    for function in functions:
        type_callable(function)(lambda _: result_type)
        for sides in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *sides)(code)


def selecting(comparison):
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


define_operators([operator.add, operator.iadd], Builder.fadd, Builder.add)
define_operators([operator.sub], Builder.fsub, Builder.sub)
define_operators([operator.mul, operator.imul], Builder.fmul, Builder.mul)
define_operators([operator.truediv], Builder.fdiv, None)
define_operators([operator.and_], None, Builder.and_)
define_operators([operator.or_], None, Builder.or_)
define_operators([operator.xor], None, Builder.xor)
define_operators([operator.lshift], None, Builder.shl)
define_operators([operator.rshift], None, Builder.lshr)
