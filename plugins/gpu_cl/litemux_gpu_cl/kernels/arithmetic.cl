// Arithmetic that must round as TFLite's reference kernels do.

// OpenCL lets a quotient be 2.5 ulp off, which would move a rounding or a floor. One correction removes that.
INLINE float divide(float a, float b) {
    const float quotient = a / b, corrected = fma(fma(-quotient, b, a), 1.0f / b, quotient);
    return isfinite(corrected) && quotient != 0.0f ? corrected : quotient;
}

// Unlike fmax and fmin, these keep a NaN, so that no activation hides one.
INLINE float at_least(float x, float low) { return x < low ? low : x; }
INLINE float at_most(float x, float high) { return x > high ? high : x; }

// A product that the compiler cannot merge into the addition after it.
INLINE float rounded_product(float a, float b) { return fma(a, b, 0.0f); }

INLINE int divide_rounding(int sum, int count) { return (sum + (sum > 0 ? count : -count) / 2) / count; }

// Orders floats as their values do, for packing beside an index. A NaN ranks lowest.
INLINE int float_rank(float x) {
    const int bits = as_int(fmax(x + 0.0f, -INFINITY));
    return bits ^ (bits >> 31 & 0x7fffffff);
}

INLINE float floor_mod(float a, float b) {
    const float remainder = fmod(a, b);
    return remainder != 0.0f && (remainder < 0.0f) != (b < 0.0f) ? remainder + b : remainder;
}

// Below -9 the reference returns exp(x).
INLINE float sigmoid(float x) { return fast_reciprocal(fast_exp(-x) + (x < -9.0f ? 0.0f : 1.0f)); }

// An embedded device may lack 64-bit integers, which a float model does not need.
#if !defined(__EMBEDDED_PROFILE__) || defined(cles_khr_int64)
INLINE int high_half(int x, int multiplier) { return (int)(((long)x * multiplier + (1 << 30)) >> 31); }

// x * multiplier / 2^(32 + shift), rounded twice, the second time with ties away from zero.
INLINE int scale_down(int x, int multiplier, int shift) {
    const int high = high_half(x, multiplier);
    return (((high + (high >> 31)) >> shift) + 1) >> 1;
}

// The same where a negative result will be raised to zero, which lets the two roundings merge.
INLINE int scale_down_rectified(int x, int multiplier, int shift) {
    return (int)(((long)x * multiplier + ((1L << 31 << shift) + (1 << 30))) >> 32) >> shift;
}

// `scale_down` for any shift, a negative one too.
INLINE int scale_any(int x, int multiplier, int shift) {
    return shift >= 0 ? scale_down(x, multiplier, shift) : high_half((uint)x << (-1 - shift), multiplier);
}

// round((double)x * mantissa / 2^(64 + shift)) for a 53-bit mantissa whose top bit is bit 63, without doubles.
INLINE int scale_as_double(int x, long mantissa, int shift) {
    const int zeros = clz((ulong)abs(x) | 1);
    const ulong product = mul_hi((ulong)abs(x) << zeros, (ulong)mantissa);
    const ulong rounded = (product >> 1) + (1UL << (9 - min((int)clz(product), 1)));
    const int magnitude = (int)min(((rounded >> min(zeros + shift - 2, 63)) + 1) >> 1, 1UL << 30);
    return zeros + shift > 65 ? 0 : x < 0 ? -magnitude : magnitude;
}

INLINE long integer_power(ulong base, long exponent) {
    ulong power = 1;
    for (; exponent > 0; exponent /= 2, base *= base)
        if (exponent % 2) power *= base;
    return power;
}
#endif
