"""Compiled hash functions. Their values are fixed: no library version changes them."""

import numpy as np
from numba import types

from whylift.arrays import Array, Floats, Integers, Keys
from whylift.trees.compiling import flag, helper, kernel, reads, writes

_HASHES, _INDICES = writes("uint64"), writes("int64")


@helper
def _mix_bits(bits: np.uint64) -> np.uint64:
    """One step of SplitMix64."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel(reads("float64", 1, "A"), flag, _HASHES)
def hash_numbers(numbers: Floats, exact: bool, out: Keys) -> None:
    """Unless `exact`, fractions are rounded to single precision, which a round trip through text preserves."""
    for row in range(len(numbers)):
        number = numbers[row] + 0.0  # -0.0 becomes 0.0
        rounded = number if exact or number == np.floor(number) else np.float64(np.float32(number))
        out[row] = _mix_bits(np.float64(rounded).view(np.uint64)) if number == number else 0


@kernel(reads("uint64"), types.uint64, _HASHES)
def add_salted(cell_hashes: Keys, salt: np.uint64, row_hashes: Keys) -> None:
    salt = _mix_bits(salt)
    for row in range(len(row_hashes)):
        row_hashes[row] += _mix_bits(cell_hashes[row] ^ salt)


@kernel(reads("uint8", 2), reads("uint64", 2), returns=_HASHES)
def hash_rows(codes: Array, table: Keys) -> Keys:
    """Tabulation hashing, with a row of `table` for each column of `codes`."""
    hashes = np.empty(len(codes), np.uint64)
    for row in range(len(codes)):
        total = np.uint64(0)
        for column in range(codes.shape[1]):
            total += table[column, codes[row, column]]
        hashes[row] = _mix_bits(total)
    return hashes


@kernel(reads("uint8", 2), reads("uint64", 2), returns=_HASHES)
def digest_columns(codes: Array, table: Keys) -> Keys:
    """A sum over the rows for each column, which differs even between columns with the same histogram."""
    digests = np.zeros(codes.shape[1], np.uint64)
    for row in range(len(codes)):
        total = np.uint64(0)
        for column in range(codes.shape[1]):
            total += table[column, codes[row, column]]
        row_hash = _mix_bits(total)
        for column in range(codes.shape[1]):
            digests[column] += table[column, codes[row, column]] * row_hash
    return digests


@kernel(reads("uint8"), reads("int64"), returns=_HASHES)
def hash_strings(content: Array, lengths: Integers) -> Keys:
    """`content` holds the strings' bytes end to end."""
    hashes, start = np.empty(len(lengths), np.uint64), 0
    for row in range(len(lengths)):
        bits = np.uint64(0xCBF29CE484222325)  # FNV-1a
        for index in range(start, start + lengths[row]):
            bits = (bits ^ np.uint64(content[index])) * np.uint64(0x100000001B3)
        hashes[row] = _mix_bits(bits)
        start += lengths[row]
    return hashes


@kernel(reads("uint64"), returns=types.UniTuple(_INDICES, 3))
def group_hashes(hashes: Keys) -> tuple[Integers, Integers, Integers]:
    """Each row's group of equal hashes, its occurrence number in that group, and each group's size."""
    capacity = 2
    while capacity < 2 * len(hashes):
        capacity *= 2
    first_rows = np.full(capacity, -1, np.int32)
    groups, occurrences = np.empty(len(hashes), np.int64), np.empty(len(hashes), np.int64)
    sizes, group_count = np.zeros(len(hashes), np.int64), 0
    for row in range(len(hashes)):
        slot = np.int64(_mix_bits(hashes[row]) & np.uint64(capacity - 1))
        while first_rows[slot] >= 0 and hashes[first_rows[slot]] != hashes[row]:
            slot = (slot + 1) & (capacity - 1)
        if first_rows[slot] < 0:
            first_rows[slot], groups[row] = row, group_count
            group_count += 1
        else:
            groups[row] = groups[first_rows[slot]]
        occurrences[row] = sizes[groups[row]]
        sizes[groups[row]] += 1
    return groups, occurrences, sizes[:group_count]
