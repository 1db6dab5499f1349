#include "engine/media/decode.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/account.h"
#include "engine/media/codec.h"
#include "engine/media/resize.h"

Status decoding_begin(Decoding *decoding, uint32_t width, uint32_t height) {
    const uint64_t area = (uint64_t)width * height;
    if (area == 0 || area > decoding->most_pixels)
        return FAIL(decoding->error, STATUS_INVALID,
                    "the image has %u x %u pixels, and the limit is %zu in all; scale it down",
                    width, height, decoding->most_pixels);
    TRY(resize_check_shape((Extent){(int)width, (int)height}, decoding->error));
    // Beside `stored` there is first libwebp's own copy, and then the upright one.
    TRY(mem_claim(2 * area * RGBA, decoding->error));
    decoding->stored = (Pixels){{(int)width, (int)height}, malloc(area * RGBA)};
    if (!decoding->stored.data)
        return FAIL(decoding->error, STATUS_BUSY, "there is no memory for the image; try again");
    return STATUS_OK;
}

Status decoding_refuse(const Decoding *decoding, const char *format, const char *reason) {
    return FAIL(decoding->error, STATUS_INVALID,
                "the %s image is damaged or cut short (%.200s); send the whole file", format,
                reason);
}

static bool has_at(Str file, size_t offset, Str mark) {
    return file.size >= offset && str_starts_with(str_rest(file, offset), mark);
}

static Status decode_by_content(Decoding *decoding) {
    const Str file = decoding->file;
    if (has_at(file, 0, STR("\xFF\xD8\xFF")))
        return jpeg_decode(decoding);
    if (has_at(file, 0, STR("\x89PNG\r\n\x1A\n")))
        return png_decode(decoding);
    if (has_at(file, 0, STR("RIFF")) && has_at(file, 8, STR("WEBP")))
        return webp_decode(decoding);
    return FAIL(decoding->error, STATUS_UNSUPPORTED,
                "the image's %zu bytes are not JPEG, PNG or WebP; convert it to one of those",
                file.size);
}

static void flatten(uint8_t *to, const uint8_t *from, const DecodeOptions *options) {
    const int alpha = from[RGB];
    memcpy(to, from, RGB);
    for (int c = 0; c < RGB && alpha < 255; c++)
        to[c] = (uint8_t)((from[c] * alpha + options->background[c] * (255 - alpha) + 127) / 255);
}

static Status turn_upright(Decoding *decoding, const DecodeOptions *options, Pixels *pixels) {
    // How to walk the stored image, for each orientation.
    static const struct {
        bool from_right, from_bottom, by_columns;
    } walks[9] = {
        [2] = {1, 0, 0}, [3] = {1, 1, 0}, [4] = {0, 1, 0}, [5] = {0, 0, 1},
        [6] = {0, 1, 1}, [7] = {1, 1, 1}, [8] = {1, 0, 1},
    };
    const bool from_right = walks[decoding->orientation].from_right;
    const bool from_bottom = walks[decoding->orientation].from_bottom;
    const bool by_columns = walks[decoding->orientation].by_columns;

    const Extent stored = decoding->stored.extent;
    const ptrdiff_t line = (ptrdiff_t)stored.width * RGBA;
    const ptrdiff_t across = from_right ? -RGBA : RGBA, down = from_bottom ? -line : line;
    const uint8_t *corner = decoding->stored.data + (from_right ? line - RGBA : 0) +
                            (from_bottom ? (stored.height - 1) * line : 0);

    *pixels = (Pixels){by_columns ? (Extent){stored.height, stored.width} : stored,
                       malloc(extent_area(stored) * RGB)};
    if (!pixels->data)
        return FAIL(decoding->error, STATUS_BUSY, "there is no memory for the image; try again");
    const ptrdiff_t x_step = by_columns ? down : across, y_step = by_columns ? across : down;
    uint8_t *to = pixels->data;
    for (int y = 0; y < pixels->extent.height; y++)
        for (int x = 0; x < pixels->extent.width; x++, to += RGB)
            flatten(to, corner + (y * y_step + x * x_step), options);
    return STATUS_OK;
}

Status image_decode(Str file, const DecodeOptions *options, Pixels *pixels, Error *error) {
    Decoding decoding = {.file = file, .most_pixels = options->most_pixels, .error = error};
    *pixels = (Pixels){0};
    Status status = decode_by_content(&decoding);
    if (status == STATUS_OK)
        status = turn_upright(&decoding, options, pixels);
    free(decoding.stored.data);
    return status;
}
