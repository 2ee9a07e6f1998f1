"""Random numbers that are a function of their place: Philox4x32-10 (Salmon et al. 2011).

The 64-bit key and three words of the counter name a stream, and the fourth word counts along it.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from . import vectors as v
from .compiler import Array, Vector, compiled, inlined, shared

Coefficients = tuple[np.floating, ...]

BLOCK = 64  # normals from sixteen counters
SPARE = 2 * BLOCK  # an array that is filled needs this many more numbers at its end
_LOW = np.uint64(2**32 - 1)
_ROOT_HALF = np.float32(0.5**0.5).view(np.int32)
_SIGN = np.int32(-(2**31))


def _fitted(
    function: Callable[[Array], Array], degree: int, low: float, high: float
) -> Coefficients:
    """Its polynomial's coefficients, from the highest power down."""
    series = Chebyshev.interpolate(function, degree, [low, high]).convert(kind=Polynomial)
    return tuple(np.float32(each) for each in series.coef[::-1])


# Each is right to float32's rounding.
_LOG = _fitted(lambda m: -2 * np.log1p(m) / m, 9, 0.5**0.5 - 1, 2**0.5 - 1)
_SINE = _fitted(lambda q: np.sin(q**0.5) / q**0.5, 4, 0, math.pi**2 / 4)
_COSINE = _fitted(lambda q: np.cos(q**0.5), 5, 0, math.pi**2 / 4)

# Taylor's series, to float64's: of −2 log((1 + s) / (1 − s)) / s, sin(a) / a and cos a, in squares.
_DOUBLE_LOG = tuple(np.float64(-4 / (2 * k + 1)) for k in range(11))[::-1]
_DOUBLE_SINE = tuple(np.float64((-1) ** k / math.factorial(2 * k + 1)) for k in range(11))[::-1]
_DOUBLE_COSINE = tuple(np.float64((-1) ** k / math.factorial(2 * k)) for k in range(12))[::-1]
_DOUBLE_ROOT_HALF = np.float64(0.5**0.5).view(np.int64)


@inlined
def _polynomial(coefficients: Coefficients, x: Vector) -> Vector:
    total = v.multiply_add(x, coefficients[0], coefficients[1])
    for index in range(2, len(coefficients)):
        total = v.multiply_add(total, x, coefficients[index])
    return total


@inlined
def philox(stream: Array, network: int, block: int, zero: Vector) -> tuple[Vector, Vector]:
    """Two vectors of 64-bit words. `stream` holds the key's two words and one of the counter's."""
    # Each 32-bit word has a 64-bit lane, which can hold a product; its upper half is ignored.
    a = v.lane_numbers(zero) + BLOCK // 4 * block
    b, c = zero + stream[2], zero + network
    d = (a >> 32 << 8) | (network >> 32)  # networks take 40 bits, and places along a stream 56
    first_key, second_key = stream[0], stream[1]
    for _ in range(10):
        left, right = (a & _LOW) * 0xD2511F53, (c & _LOW) * 0xCD9E8D57
        a, b, c, d = (right >> 32) ^ b ^ first_key, right, (left >> 32) ^ d ^ second_key, left
        first_key, second_key = (
            first_key + np.uint64(0x9E3779B9),
            second_key + np.uint64(0xBB67AE85),
        )
    return (a & _LOW) | (b << 32), (c & _LOW) | (d << 32)


@inlined
def box_muller(for_radius: Vector, for_angle: Vector, deviation: float) -> tuple[Vector, Vector]:
    """Two vectors of normals, from two of random bits. They reach 6.76 deviations."""
    whole = v.converted(v.reinterpreted(for_radius, np.uint32), np.float32)
    uniform = v.multiply_add(whole, 2.0**-32, 2.0**-33)
    # uniform = 2^exponent (1 + m), with 1 + m between √½ and √2.
    bits = v.reinterpreted(uniform, np.int32) - _ROOT_HALF
    m = v.reinterpreted((bits & 0x7FFFFF) + _ROOT_HALF, np.float32) - 1
    of_exponent = v.converted(bits >> 23, np.float32) * (-2 * math.log(2))
    radius = v.sqrt(v.absolute(v.multiply_add(_polynomial(_LOG, m), m, of_exponent))) * deviation
    # The top bit chooses the half plane, and the others an angle within it.
    bits = v.reinterpreted(for_angle, np.int32)
    angle = v.converted((bits << 1) | 1, np.float32) * (math.pi * 2.0**-32)
    square = angle * angle
    cosine = v.reinterpreted(radius * _polynomial(_COSINE, square), np.int32) ^ (bits & _SIGN)
    return radius * angle * _polynomial(_SINE, square), v.reinterpreted(cosine, np.float32)


@inlined
def double_box_muller(for_radius: Vector, for_angle: Vector) -> tuple[Vector, Vector]:
    """The same in float64, from 64 bits for each. They reach 9.49 deviations."""
    uniform = v.multiply_add(v.converted(for_radius, np.float64), 2.0**-64, 2.0**-65)
    bits = v.reinterpreted(uniform, np.int64) - _DOUBLE_ROOT_HALF
    mantissa = v.reinterpreted((bits & (2**52 - 1)) + _DOUBLE_ROOT_HALF, np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    of_exponent = v.converted(bits >> 52, np.float64) * (-2 * math.log(2))
    radius = v.sqrt(v.absolute(v.multiply_add(_polynomial(_DOUBLE_LOG, s * s), s, of_exponent)))
    bits = v.reinterpreted(for_angle, np.int64)
    angle = v.converted((bits << 1) | 1, np.float64) * (math.pi * 2.0**-64)
    square, sign = angle * angle, bits >> 63 << 63
    cosine = v.reinterpreted(radius * _polynomial(_DOUBLE_COSINE, square), np.int64) ^ sign
    return radius * angle * _polynomial(_DOUBLE_SINE, square), v.reinterpreted(cosine, np.float64)


@inlined
def _normals(
    stream: Array, network: int, block: int, deviation: float, out: Array, zero: Vector
) -> Vector:
    for_radius, for_angle = philox(stream, network, block, zero)
    sines, cosines = box_muller(for_radius, for_angle, deviation)
    return v.converted(v.interleaved(sines, cosines), out)


@shared
def write_normals(
    stream: Array,
    networks: Array,
    first: int,
    last: int,
    first_block: int,
    count: int,
    deviation: float,
    out: Array,
    step: int,
) -> None:
    """`count` for each of networks[first:last], `step` apart in `out`, and up to a block more."""
    one_block, two_blocks = v.zeros(stream, 128), v.zeros(stream, 256)
    for index in range(first, last):
        network, start, done = v.element(networks, index), (index - first) * step, 0
        while count - done > BLOCK:  # two at once keep the processor busier
            block = first_block + done // BLOCK
            v.store(out, start + done, _normals(stream, network, block, deviation, out, two_blocks))
            done += 2 * BLOCK
        if done < count:
            block = first_block + done // BLOCK
            v.store(out, start + done, _normals(stream, network, block, deviation, out, one_block))


@compiled
def fill_normals(stream: Array, networks: Array, count: int, out: Array) -> None:
    """`count` for each network, end to end."""
    zero = len(networks) * 0  # a constant would have `write_normals` compiled again for its value
    write_normals(stream, networks, zero, len(networks), zero, count, zero + 1.0, out, count)


@compiled
def fill_double_normals(stream: Array, networks: Array, count: int, out: Array) -> None:
    """As `fill_normals`, with all of float64's digits."""
    for index in range(len(networks)):
        for block in range((count + 31) // 32):
            for_radius, for_angle = philox(stream, networks[index], block, v.zeros(stream, 128))
            sines, cosines = double_box_muller(for_radius, for_angle)
            v.store(out, index * count + 32 * block, v.interleaved(sines, cosines))


@compiled
def fill_bits(stream: Array, networks: Array, count: int, out: Array) -> None:
    """`count` 64-bit words for each network, end to end."""
    for index in range(len(networks)):
        for block in range((count + 31) // 32):
            first, second = philox(stream, networks[index], block, v.zeros(stream, 128))
            v.store(out, index * count + 32 * block, first)
            v.store(out, index * count + 32 * block + 16, second)
