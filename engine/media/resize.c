#include "engine/media/resize.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

enum {
    MAX_ASPECT_RATIO = 200,
    WEIGHT_BITS = 22, // with 8 for a sample, that leaves one for the sign and one for overshoot
};

// Leaves `*limit` as it is if there is none.
static Status read_limit(const Json *settings, const char *name, const char *edge, int *limit,
                         Error *error) {
    const Json *value = json_get(settings, name);
    const Json *given = value ? value : json_get(json_get(settings, "size"), edge);
    double pixels;
    if (!given)
        return STATUS_OK;
    if (!json_to_double(given, &pixels) || pixels < 1 || pixels != floor(pixels))
        return FAIL(error, STATUS_INVALID,
                    "%s%s is no count of pixels; give a whole number above 0", value ? "" : "size.",
                    value ? name : edge);
    *limit = (int)fmin(pixels, UNREACHED_PIXELS);
    return STATUS_OK;
}

Status size_rule_read(const Json *settings, SizeRule *rule, Error *error) {
    int least = 0, most = 0;
    TRY(read_limit(settings, "min_pixels", "shortest_edge", &least, error));
    TRY(read_limit(settings, "max_pixels", "longest_edge", &most, error));
    if (most > 0 && least > most)
        return FAIL(error, STATUS_INVALID, "min_pixels is above max_pixels; lower it");
    rule->max_pixels = most > 0 ? most : MAX(rule->max_pixels, least);
    rule->min_pixels = least > 0 ? least : MIN(rule->min_pixels, rule->max_pixels);
    return STATUS_OK;
}

SizeRule size_rule_no_larger(SizeRule rule, int most_pixels) {
    return (SizeRule){rule.step, MIN(rule.min_pixels, most_pixels),
                      MIN(rule.max_pixels, most_pixels)};
}

Status resize_check_shape(Extent extent, Error *error) {
    const double width = extent.width, height = extent.height;
    if (fmax(width, height) / fmin(width, height) > MAX_ASPECT_RATIO)
        return FAIL(error, STATUS_INVALID,
                    "the image has %d x %d pixels, so one side is over %d times the other; crop it",
                    extent.width, extent.height, MAX_ASPECT_RATIO);
    return STATUS_OK;
}

Status resize_choose(Extent extent, SizeRule rule, Extent *chosen, Error *error) {
    TRY(resize_check_shape(extent, error));
    const double width = extent.width, height = extent.height, step = rule.step;
    double across = nearbyint(width / step), down = nearbyint(height / step); // halves go to even
    const double area = across * down * step * step;
    if (area > rule.max_pixels) {
        const double shrink = sqrt(width * height / rule.max_pixels);
        across = fmax(1, floor(width / shrink / step));
        down = fmax(1, floor(height / shrink / step));
    } else if (area < rule.min_pixels) {
        const double grow = sqrt(rule.min_pixels / (width * height));
        across = ceil(width * grow / step);
        down = ceil(height * grow / step);
    }
    *chosen = (Extent){(int)across * rule.step, (int)down * rule.step};
    return STATUS_OK;
}

// At worst both sides are rounded up, and the longer is as long as it can be.
int resize_most_squares(SizeRule rule) {
    const double squares = (double)rule.max_pixels / rule.step / rule.step;
    return (int)(squares + sqrt(squares) * (sqrt(MAX_ASPECT_RATIO) + 1)) + 2;
}

static double bicubic(double x) {
    x = fabs(x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

// The samples that make one output of `to`, from `from` inputs.
typedef struct {
    Range inputs;
    int32_t *weights; // one for each
} Taps;

static Taps taps_create(int from, int to) {
    return (Taps){.weights = mem_alloc(4 * CEIL_DIV(from, to) + 1, sizeof(int32_t))};
}

static void taps_find(Taps *taps, int from, int to, int output) {
    const double scale = (double)from / to, spread = fmax(scale, 1);
    const double centre = (output + 0.5) * scale;
    const Range inputs = {MAX(0, (int)(centre - 2 * spread + 0.5)),
                          MIN(from, (int)(centre + 2 * spread + 0.5))};
    double total = 0;
    for (int i = inputs.begin; i < inputs.end; i++)
        total += bicubic((i + 0.5 - centre) / spread);
    for (int i = inputs.begin; i < inputs.end; i++)
        taps->weights[i - inputs.begin] =
            (int32_t)lround(bicubic((i + 0.5 - centre) / spread) / total * (1 << WEIGHT_BITS));
    taps->inputs = inputs;
}

static uint8_t sample_of(int32_t sum) {
    const int32_t value = (sum + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS;
    return (uint8_t)MAX(0, MIN(value, 255));
}

static void replace(Pixels *pixels, Extent extent, uint8_t *data) {
    free(pixels->data);
    pixels->extent = extent;
    pixels->data = data;
}

static void resize_width(Pixels *pixels, int width) {
    const Extent from = pixels->extent, to = {width, from.height};
    Taps *taps = mem_alloc(width, sizeof *taps);
    for (int x = 0; x < width; x++) {
        taps[x] = taps_create(from.width, width);
        taps_find(&taps[x], from.width, width, x);
    }
    uint8_t *data = mem_alloc(extent_area(to), RGB), *out = data;
    for (size_t y = 0; y < (size_t)from.height; y++) {
        for (const Taps *t = taps; t < taps + width; t++) {
            const uint8_t *in = pixels->data + (y * from.width + t->inputs.begin) * RGB;
            int32_t sums[RGB] = {0};
            for (int i = 0; i < range_size(t->inputs); i++, in += RGB)
                for (int c = 0; c < RGB; c++)
                    sums[c] += in[c] * t->weights[i];
            for (int c = 0; c < RGB; c++)
                *out++ = sample_of(sums[c]);
        }
    }
    for (int x = 0; x < width; x++)
        free(taps[x].weights);
    free(taps);
    replace(pixels, to, data);
}

static void resize_height(Pixels *pixels, int height) {
    const Extent from = pixels->extent, to = {from.width, height};
    const size_t line = (size_t)from.width * RGB;
    Taps taps = taps_create(from.height, height);
    int32_t *sums = mem_alloc(line, sizeof *sums);
    uint8_t *data = mem_alloc(height, line);
    for (int y = 0; y < height; y++) {
        taps_find(&taps, from.height, height, y);
        for (int i = 0; i < range_size(taps.inputs); i++) {
            const uint8_t *in = pixels->data + (taps.inputs.begin + i) * line;
            const int32_t weight = taps.weights[i];
            for (size_t x = 0; x < line; x++)
                sums[x] += in[x] * weight;
        }
        for (size_t x = 0; x < line; x++) {
            data[y * line + x] = sample_of(sums[x]);
            sums[x] = 0;
        }
    }
    free(sums);
    free(taps.weights);
    replace(pixels, to, data);
}

void resize(Pixels *pixels, Extent extent) {
    if (extent.width != pixels->extent.width)
        resize_width(pixels, extent.width);
    if (extent.height != pixels->extent.height)
        resize_height(pixels, extent.height);
}
