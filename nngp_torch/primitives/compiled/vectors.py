"""Short vectors for compiled code, so that its speed doesn't rest on the compiler's guesses.

They are LLVM's portable vectors, which it lowers to whatever registers the processor has. Each
function here runs while compiling: it takes types, and returns a signature and the code to emit.
Arrays must be contiguous, and are indexed as if they were flat.
"""

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from .vector_type import (
    Vector,
    address_of,
    as_vector,
    call_llvm,
    constants,
    define_operators,
    mask_of_first,
    selecting,
)

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16


@intrinsic(prefer_literal=True)
def zeros(_, array, size):
    """A vector of `size` bytes, a constant, with the array's dtype."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, 8 * size.literal_value // array.dtype.bitwidth)
    return vector(array, size), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic(prefer_literal=True)
def zero_lanes(_, array, count):
    """A vector of `count` lanes, a constant, with the array's dtype."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, count.literal_value)
    return vector(array, count), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def lanes(_, vector):
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


@intrinsic
def lane_numbers(_, like):
    """0, 1, 2, …, for a vector of integers."""
    return like(like), lambda *_: constants(range(like.lanes), like.dtype.bitwidth)


@intrinsic
def load(_, array, index, like):
    vector = Vector(array.dtype, like.lanes)

    def code(context, builder, _, values):
        return builder.load(address_of(context, builder, array, *values[:2], vector), align=1)

    return vector(array, types.intp, like), code


@intrinsic
def store(_, array, index, vector):
    def code(context, builder, _, values):
        builder.store(values[2], address_of(context, builder, array, *values[:2], vector), align=1)

    return (types.none(array, types.intp, vector), code) if array.dtype == vector.dtype else None


@intrinsic
def load_first(_, array, index, like, count):
    """`count` numbers at most, and zeros in the other lanes. It reads nothing beyond them."""
    vector = Vector(array.dtype, like.lanes)

    def code(context, builder, _, values):
        address = address_of(context, builder, array, *values[:2], vector)
        mask = mask_of_first(builder, values[3], like.lanes)
        rest = context.get_value_type(vector)(None)
        arguments = [address, ir.IntType(32)(1), mask, rest]
        return call_llvm(builder, "llvm.masked.load.{}.p0", vector, rest.type, arguments)

    return vector(array, types.intp, like, types.intp), code


@intrinsic
def load_where(_, array, index, signs):
    """The lanes where a vector of integers is negative, and zeros in the others. It reads no others."""
    vector = Vector(array.dtype, signs.lanes)

    def code(context, builder, _, values):
        address = address_of(context, builder, array, *values[:2], vector)
        mask = builder.icmp_signed("<", values[2], values[2].type(None))
        rest = context.get_value_type(vector)(None)
        arguments = [address, ir.IntType(32)(1), mask, rest]
        return call_llvm(builder, "llvm.masked.load.{}.p0", vector, rest.type, arguments)

    return vector(array, types.intp, signs), code


@intrinsic
def store_first(_, array, index, vector, count):
    def code(context, builder, _, values):
        address = address_of(context, builder, array, *values[:2], vector)
        mask = mask_of_first(builder, values[3], vector.lanes)
        arguments = [values[2], address, ir.IntType(32)(1), mask]
        call_llvm(builder, "llvm.masked.store.{}.p0", vector, ir.VoidType(), arguments)

    signature = types.none(array, types.intp, vector, types.intp)
    return (signature, code) if array.dtype == vector.dtype else None


@intrinsic
def first_lanes(_, vector, count):
    """Zeros in the others."""

    def code(context, builder, _, values):
        mask = mask_of_first(builder, values[1], vector.lanes)
        return builder.select(mask, values[0], values[0].type(None))

    return vector(vector, types.intp), code


@intrinsic
def multiply_add(_, a, b, c):
    """a b + c, where some may be scalars."""
    vector = next(each for each in (a, b, c) if isinstance(each, Vector))

    def code(context, builder, _, values):
        vectors = [as_vector(context, builder, *each, vector) for each in zip(values, (a, b, c))]
        return call_llvm(builder, "llvm.fmuladd.{}", vector, vectors[0].type, vectors)

    return vector(a, b, c), code


def _of_each_lane(name):
    @intrinsic
    def function(_, vector):
        def code(context, builder, _, values):
            return call_llvm(builder, name, vector, values[0].type, values)

        return vector(vector), code

    return function


sqrt, absolute = _of_each_lane("llvm.sqrt.{}"), _of_each_lane("llvm.fabs.{}")


def minimum(a, b):
    """Of each lane; in compiled code only."""


def maximum(a, b):
    """Of each lane; in compiled code only."""


define_operators([minimum], selecting("<"), None)
define_operators([maximum], selecting(">"), None)


def _dtype(kind):
    """From a NumPy scalar type, or from an array."""
    return kind.dtype if isinstance(kind, types.Array) else kind.instance_type


@intrinsic
def reinterpreted(_, vector, kind):
    """The same bits as another dtype."""
    result = Vector(_dtype(kind), vector.lanes * vector.dtype.bitwidth // _dtype(kind).bitwidth)

    def code(context, builder, _, values):
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector, kind), code


@intrinsic
def converted(_, vector, kind):
    """The same numbers as floats of this dtype, which is no narrower."""
    result = Vector(_dtype(kind), vector.lanes)

    def code(context, builder, _, values):
        if isinstance(vector.dtype, types.Integer):
            cast = builder.sitofp if vector.dtype.signed else builder.uitofp
        else:
            cast = builder.fpext
        return values[0] if result == vector else cast(values[0], context.get_value_type(result))

    return result(vector, kind), code


@intrinsic
def totals(_, vectors):
    """The sum of each of a tuple of vectors, as one vector. The tuple's length is a power of two."""
    count, vector = vectors.count, vectors.dtype

    def code(context, builder, _, values):
        parts, remaining = cgutils.unpack_tuple(builder, values[0]), count * vector.lanes
        # Each round adds neighbouring lanes, and packs two vectors' results into one.
        while remaining > count:
            size = parts[0].type.count * min(2, len(parts))
            even, odd = constants(range(0, size, 2)), constants(range(1, size, 2))
            parts = [
                builder.fadd(builder.shuffle_vector(a, b, even), builder.shuffle_vector(a, b, odd))
                for a, b in zip(parts[::2], parts[1::2] or parts)
            ]
            remaining //= 2
        while len(parts) > 1:
            both = constants(range(2 * parts[0].type.count))
            parts = [builder.shuffle_vector(a, b, both) for a, b in zip(parts[::2], parts[1::2])]
        return parts[0]

    return Vector(vector.dtype, count)(vectors), code


@intrinsic
def repeated(_, value, like):
    """One number in every lane."""

    def code(context, builder, _, values):
        return as_vector(context, builder, values[0], value, like)

    return like(value, like), code


@intrinsic
def largest(_, vector):
    """Of the lanes, whose number is a power of two."""

    def code(context, builder, _, values):
        rest = values[0]
        while (size := rest.type.count) > 1:
            spans = range(size // 2), range(size // 2, size)
            halves = (builder.shuffle_vector(rest, rest, constants(span)) for span in spans)
            rest = selecting(">")(builder, *halves)
        return builder.extract_element(rest, ir.IntType(32)(0))

    return vector.dtype(vector), code


@intrinsic
def lane(_, vector, index):
    def code(context, builder, _, values):
        return builder.extract_element(*values)

    return vector.dtype(vector, types.intp), code


@intrinsic
def quarters(_, vector):
    size = vector.lanes // 4
    result = types.UniTuple(Vector(vector.dtype, size), 4)

    def code(context, builder, _, values):
        spans = (constants(range(part * size, (part + 1) * size)) for part in range(4))
        return context.make_tuple(
            builder, result, [builder.shuffle_vector(values[0], values[0], s) for s in spans]
        )

    return result(vector), code


@intrinsic
def element(_, array, index):
    """One number, without the test for a negative index."""

    def code(context, builder, _, values):
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.load(builder.gep(data, [values[1]]))

    return array.dtype(array, types.intp), code


@intrinsic
def interleaved(_, a, b):
    def code(context, builder, _, values):
        order = (lane + a.lanes * side for lane in range(a.lanes) for side in range(2))
        return builder.shuffle_vector(*values, constants(order))

    return Vector(a.dtype, 2 * a.lanes)(a, b), code
