#include "engine/load/format/quantize.h"

#include "engine/base/random.h"

enum {
    GROUP = DEPTH_STEP,
    INT4_ZERO = 34,
    INT4_TOP = 63,
    INT8_SCALES = 4, // that are tried beside the plain one
    LANES = 4,       // of a sum, so that its terms do not wait for one another
};

// Closer together near zero, where most weights are. They were fitted to groups drawn from
// Student's t with 10 degrees of freedom, within the 64 values that AVX2 multiplies at full speed.
static const uint8_t int4_levels[16] = {0,  7,  12, 17, 21, 25, 28, 31,
                                        34, 37, 40, 44, 48, 52, 57, 63};

// For the values from i / 2 up to (i + 1) / 2: the nearest level's code, and that level less the
// zero.
static uint8_t nearest_codes[2 * INT4_TOP + 1];
static float nearest_levels[2 * INT4_TOP + 1];

__attribute__((constructor)) static void fill_nearest(void) {
    for (size_t i = 0, code = 0; i < COUNT_OF(nearest_codes); i++) {
        code += code < 15 && i >= (size_t)int4_levels[code] + int4_levels[code + 1];
        nearest_codes[i] = (uint8_t)code;
        nearest_levels[i] = (float)(int4_levels[code] - INT4_ZERO);
    }
}

Layout quantized_layout(Quantization quantization) {
    if (quantization == QUANTIZE_INT8)
        return (Layout){CODES_8, .scale = SCALE_BF16, .group = GROUP, .zero = 128, .top = 255};
    return (Layout){CODES_4,           .scale = SCALE_BF16, .group = GROUP,
                    .zero = INT4_ZERO, .top = INT4_TOP,     .levels = int4_levels};
}

// A NaN becomes `least`.
static float clamp(float x, float least, float most) {
    x = x > least ? x : least;
    return x < most ? x : most;
}

static float inverse(float x) {
    return fabsf(x) > 0x1p-100F ? 1 / x : 0;
}

static float group_dot(const float *a, const float *b) {
    float sums[LANES] = {0};
    for (int i = 0; i < GROUP; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// The weight of the largest magnitude, or NaN if any is NaN.
static float group_extreme(const float *x) {
    const float largest = largest_magnitude(x, GROUP);
    int positive = 0;
    for (int i = 0; i < GROUP; i++)
        positive |= x[i] == largest;
    return positive ? largest : -largest;
}

// Each of the two returns the scale. If a weight is not finite, nor is that.

static int code_int8(float steps) {
    return (int)clamp(steps + 128.5F, 0, 255);
}

// The sum of squared errors, in steps of `plain`. Infinite if any is over half such a step.
static float error_int8(const float *restrict x, float scale, float plain) {
    const float factor = inverse(scale), step = scale * inverse(plain);
    float errors[GROUP];
    for (int i = 0; i < GROUP; i++)
        errors[i] = (x[i] * factor - (float)(code_int8(x[i] * factor) - 128)) * step;
    return largest_magnitude(errors, GROUP) > 0.5F ? INFINITY : group_dot(errors, errors);
}

// Neighbouring scales round the weights in unrelated ways, so the best of a few loses less than the
// plain one. They start where the extreme weight takes the longer, negative side of the codes.
static uint16_t quantize_int8(const float *restrict x, uint8_t *restrict codes) {
    const float extreme = group_extreme(x);
    uint16_t best = bf16_from_float(fabsf(extreme) / 127);
    const float plain = float_from_bf16(best);
    float least = error_int8(x, plain, plain);
    for (int attempt = 0; attempt < INT8_SCALES; attempt++) {
        const uint16_t scale = bf16_from_float(extreme / -128) + attempt;
        const float error = error_int8(x, float_from_bf16(scale), plain);
        if (error < least) {
            least = error;
            best = scale;
        }
    }
    const float factor = inverse(float_from_bf16(best));
    for (int i = 0; i < GROUP; i++)
        codes[i] = (uint8_t)code_int8(x[i] * factor);
    return best;
}

// Where each weight falls in the tables of what is nearest.
static void place_int4(const float *restrict x, float factor, int *restrict places) {
    for (int i = 0; i < GROUP; i++)
        places[i] = (int)clamp(x[i] * 2 * factor + 2 * INT4_ZERO, 0, 2 * INT4_TOP);
}

// Tries the extreme weight at several places around either end of the levels, and fits a scale to
// each rounding by least squares. Twice as many places would gain another half percent.
static uint16_t quantize_int4(const float *restrict x, uint8_t *restrict codes) {
    static const float ends[] = {-37, -35, -33, -31, -29, 27.5F, 29.5F, 31.5F};
    const float extreme = group_extreme(x);
    float best_gain = 0, best_scale = extreme;
    int places[GROUP];
    for (size_t attempt = 0; attempt < COUNT_OF(ends); attempt++) {
        place_int4(x, ends[attempt] * inverse(extreme), places);
        float levels[GROUP];
        for (int i = 0; i < GROUP; i++)
            levels[i] = nearest_levels[places[i]];
        const float product = group_dot(x, levels);
        const float scale = product / clamp(group_dot(levels, levels), 1, INFINITY);
        if (scale * product > best_gain) {
            best_gain = scale * product;
            best_scale = scale;
        }
    }
    const uint16_t scale = bf16_from_float(best_scale);
    place_int4(x, inverse(float_from_bf16(scale)), places);
    for (int i = 0; i < GROUP; i++)
        codes[i] = nearest_codes[places[i]];
    return scale;
}

// Inlined, so that `type` is a constant. A row's last group may be half as long.
static inline void load_group(FloatType type, const uint8_t *row, int first, int columns,
                              float x[GROUP]) {
    for (int half = 0; half < GROUP && first + half < columns; half += HALF_BLOCK)
        for (int i = 0; i < HALF_BLOCK; i++)
            x[half + i] = float_load(type, row, (size_t)first + half + i);
}

// Groups count from the start of the stored row, so every placement gets the same weights.
void row_quantize(FloatType type, const uint8_t *floats, int columns, Range wanted, Codes codes,
                  LooseRow out) {
    for (int g = wanted.begin / GROUP; g < CEIL_DIV(wanted.end, GROUP); g++) {
        float x[GROUP] = {0};
        if (type == FLOAT_BF16)
            load_group(FLOAT_BF16, floats, g * GROUP, columns, x);
        else
            load_group(type, floats, g * GROUP, columns, x);
        out.groups[g] =
            (GroupBits){.scale = codes == CODES_8 ? quantize_int8(x, out.codes + g * GROUP)
                                                  : quantize_int4(x, out.codes + g * GROUP)};
    }
}

static LooseRow decode_quantized(const StoredMatrix *matrix, const RawRow *raw, LooseRow space) {
    row_quantize(matrix->layout.type, raw->lines[PLANE_CODES], matrix->columns, raw->columns,
                 matrix->layout.codes, space);
    return space;
}

static LooseRow decode_random(const StoredMatrix *matrix, const RawRow *raw, LooseRow space) {
    const Codes codes = matrix->layout.codes;
    const float size = 1 / sqrtf((float)matrix->columns);
    const uint64_t each = 0x0001000100010001;
    // Floats get a random sign and fraction.
    const uint64_t random_mask = each * (codes == CODES_NONE ? 0x807F
                                         : codes == CODES_4  ? 0x0F0F
                                                             : 0xFFFF);
    const uint64_t exponent = codes == CODES_NONE ? each * (bf16_from_float(size) & 0x7F80) : 0;
    Random random = {random_bits(&(Random){matrix->id + raw->index})};
    for (int i = 0; i < matrix->columns * (codes == CODES_NONE ? 2 : 1); i += 8) {
        const uint64_t bytes = (random_bits(&random) & random_mask) | exponent;
        memcpy(space.codes + i, &bytes, sizeof bytes);
    }
    // Random signs keep the mean at zero: a bias would send every token to the same experts.
    const uint32_t scale = bf16_from_float(size / (codes == CODES_4 ? 17 : 74));
    const uint64_t signs = codes == CODES_NONE ? 0 : random_bits(&random);
    for (int g = 0; g < CEIL_DIV(matrix->columns, GROUP); g++)
        space.groups[g] = (GroupBits){.scale = scale | (uint32_t)(signs >> g % 64 & 1) << 15};
    return space;
}

void stored_quantize(StoredMatrix *matrix, Quantization quantization) {
    if (quantization == QUANTIZE_NONE || matrix->layout.codes != CODES_NONE)
        return;
    const FloatType stored = matrix->layout.type;
    matrix->format = quantization == QUANTIZE_INT8 ? "int8" : "int4";
    matrix->layout = quantized_layout(quantization);
    matrix->layout.type = stored;
    if (matrix->decode != decode_random)
        matrix->decode = decode_quantized;
}

void stored_random(StoredMatrix *matrix, int columns) {
    matrix->format = float_name(FLOAT_BF16);
    matrix->columns = columns;
    matrix->layout = float_layout(FLOAT_BF16);
    matrix->decode = decode_random;
}
