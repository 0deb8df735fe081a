// Rounds to the floating-point types that are narrower than `float`.
#pragma once

// The bits of `value` in a format with that many exponent and mantissa bits. `largest` is the
// format's largest finite encoding, and `overflow` is what anything larger becomes.
u32 narrow(double value, int exponent_bits, int mantissa_bits, u32 largest, u32 overflow, kopt_rounding rounding) {
    const int width = exponent_bits + mantissa_bits;
    if (value != value) return (1u << width) - 1;
    u64 bits;
    memcpy(&bits, &value, sizeof bits);
    const bool negative = bits >> 63;
    const u32 sign = u32(negative) << width;
    const int biased = bits >> 52 & 0x7ff;
    if (biased == 0x7ff) return sign | overflow;
    if (value == 0) return sign;

    const u64 significand = (bits & ((1ull << 52) - 1)) | 1ull << 52;
    const int exponent = biased - 1023 + (1 << (exponent_bits - 1)) - 1;
    int dropped = 52 - mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 60) dropped = 60;
    const u64 rest = significand & ((1ull << dropped) - 1), half = 1ull << (dropped - 1);
    // The hidden bit lands in the exponent field, and so does a carry out of the mantissa.
    u64 encoded = (significand >> dropped) + (u64(exponent < 1 ? 0 : exponent - 1) << mantissa_bits);
    const bool outward = rounding == (negative ? kopt_rd : kopt_ru);
    encoded += rounding == kopt_rn ? rest + (encoded & 1) > half : outward && rest != 0;
    if (encoded > largest) encoded = rounding == kopt_rn || outward ? overflow : largest;
    return sign | u32(encoded);
}
