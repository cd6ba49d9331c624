"""Exact sums of floats, held as integers, so that no order of adding can change them."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from streamkm.core.arrays import Array

# An accumulator adds up floats of any size. Entry i counts units of 2^(8 i − 1075), and takes
# 24 bits a value, which leaves room for 2^39 values.
ACCUMULATOR_SIZE = 262
ONE = 1 << 1075


def new_accumulator(*shape: int) -> Array:
    return np.zeros((*shape, ACCUMULATOR_SIZE), np.int64)


def accumulator_of(values: Array) -> Array:
    """The accumulator of finite float64 values."""
    bits = np.ascontiguousarray(values, np.float64).view(np.int64)
    exponent = (bits >> 52) & 2047
    digits = bits & (2**52 - 1) | np.minimum(exponent, 1) << 52
    exponent = np.maximum(exponent, 1)
    digits, sign = digits << (exponent & 7), (bits >> 63) | 1
    accumulator = new_accumulator()
    for part in range(3):
        np.add.at(
            accumulator, (exponent >> 3) + 3 * part, sign * (digits >> 24 * part & (2**24 - 1))
        )
    return accumulator


def exact_value(accumulator: Array) -> Fraction:
    return Fraction(_units(accumulator), ONE)


def rounded_value(accumulator: Array) -> float:
    """The exact value, correctly rounded."""
    return _units(accumulator) / ONE


def _units(accumulator: Array) -> int:
    (used,) = accumulator.nonzero()
    pairs = zip(used.tolist(), accumulator[used].tolist(), strict=True)
    return sum(count << 8 * place for place, count in pairs)


@dataclass(frozen=True)
class FixedPoint:
    """A format for sums of rows: a few int64 limbs that span just the magnitudes of the data.

    Limbs are laid out from the top, so a finer quantum only appends limbs that stay zero: the same
    values give the same sums whether they were stored as float32 or float64.
    """

    exponents: tuple[int, ...]  # Limb i counts units of 2^exponents[i], coarsest first.

    @classmethod
    def spanning(cls, quantum: float, limit: float, count: int) -> "FixedPoint":
        """For `count` values up to `limit` in size, each a multiple of `quantum`."""
        bits = min(62 - count.bit_length(), 50)
        exponents = [math.frexp(limit)[1] - bits]
        while limit and exponents[-1] >= math.frexp(quantum)[1]:
            exponents.append(exponents[-1] - bits)
        return cls(tuple(max(exponent, -1074) for exponent in exponents))

    @cached_property
    def units(self) -> Array:
        return np.ldexp(1.0, self.exponents)

    @cached_property
    def rounders(self) -> Array:
        """Adding one rounds a value to its limb's unit, and leaves the count in the low bits."""
        return self.units * (1.5 * 2.0**52)

    def split(self, values: Array) -> Array:
        """Rows (..., d) as limbs (..., limbs, d)."""
        limbs = []
        for rounder in self.rounders:
            rounded = values + rounder
            limbs.append(rounded.view(np.int64) - rounder.view(np.int64))
            values = values - (rounded - rounder)
        return np.stack(limbs, axis=-2)
