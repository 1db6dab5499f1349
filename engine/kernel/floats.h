// The floating-point types that weights and KV are stored in, and scalar conversions.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    FLOAT_BF16,
    FLOAT_F16,
    FLOAT_F32,
    FLOAT_TYPE_COUNT,
} FloatType;

// What the bits of an F32 keep in BF16, and half of that type's last place.
#define BF16_MASK 0xFFFF0000U
#define BF16_HALF_STEP 0x8000U

static inline const char *float_name(FloatType type) {
    return type == FLOAT_BF16 ? "BF16" : type == FLOAT_F16 ? "F16" : "F32";
}

static inline size_t float_size(FloatType type) {
    return type == FLOAT_F32 ? 4 : 2;
}

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bf16(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}

// Rounds to nearest, ties to even. A NaN stays a NaN.
static inline uint16_t bf16_from_float(float value) {
    const uint32_t bits = float_to_bits(value);
    if (isnan(value))
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline float float_from_f16(uint16_t bits) {
    const uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float magnitude =
        exponent == 0
            ? (float)fraction * 0x1p-24F
            : float_from_bits((exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
    return bits & 0x8000 ? -magnitude : magnitude;
}

// The format's NaN reads as 480, as in the vector kernels.
static inline float float_from_e4m3(uint8_t bits) {
    return 256 * float_from_f16((uint16_t)((bits & 0x80) << 8 | (bits & 0x7F) << 7));
}

static inline float float_load(FloatType type, const void *array, size_t index) {
    if (type == FLOAT_F32)
        return ((const float *)array)[index];
    const uint16_t bits = ((const uint16_t *)array)[index];
    return type == FLOAT_BF16 ? float_from_bf16(bits) : float_from_f16(bits);
}

// `type` is BF16 or F32: nothing is computed into F16.
static inline void float_store(FloatType type, void *array, size_t index, float value) {
    if (type == FLOAT_F32)
        ((float *)array)[index] = value;
    else
        ((uint16_t *)array)[index] = bf16_from_float(value);
}

// NaN if any is NaN.
static inline float largest_magnitude(const float *x, int count) {
    int32_t largest = 0; // magnitudes are in the order of their bits
    for (int i = 0; i < count; i++) {
        const int32_t magnitude = (int32_t)(float_to_bits(x[i]) & 0x7FFFFFFF);
        largest = magnitude > largest ? magnitude : largest;
    }
    return float_from_bits((uint32_t)largest);
}

static inline float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}
