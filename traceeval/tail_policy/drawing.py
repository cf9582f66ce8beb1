"""Which trace ids the collector's probabilistic policy draws."""

from fractions import Fraction

import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.tail_policy.policies import Probabilistic

_FNV_START, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


def hash_limit(percentage: float) -> int:
    """The highest hash that is kept. Go's big.Float rounds the product to 64 bits before it is cut."""
    product = (2**64 - 1) * Fraction(min(max(percentage / 100, 0), 1))
    scale = 2 ** (64 - int(product).bit_length())
    return min(round(product * scale) // scale, 2**64 - 1)


def trace_hash(trace_id: ir.StringValue, salt: str = "") -> ir.IntegerValue:
    """64-bit FNV-1a of the salt and the id's 16 bytes."""
    start = _FNV_START
    for byte in (salt or "default-hash-seed").encode():
        start = (start ^ byte) * _FNV_PRIME % 2**64
    hashed, raw = ch.unsigned(start), ch.from_hex(trace_id)
    for offset in (1, 9):
        half = ch.little_endian(ch.bytes_at(raw, offset, 8))
        for shift in range(0, 64, 8):
            hashed = ch.wrapping_product(hashed ^ ((half >> shift) & 255), _FNV_PRIME)
    return hashed


def is_drawn(trace_id: ir.StringValue, rule: Probabilistic) -> ir.BooleanValue:
    return trace_hash(trace_id, rule.hash_salt) <= ch.unsigned(hash_limit(rule.sampling_percentage))
