#include <png.h>
#include <string.h>

#include "engine/media/codec.h"

static void give_up(png_structp png, const char *reason) {
    decoding_refuse(png_get_error_ptr(png), "PNG", reason);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *reason) {
    (void)png, (void)reason;
}

static void read_bytes(png_structp png, uint8_t *out, size_t size) {
    Str *rest = png_get_io_ptr(png);
    if (size > rest->size)
        png_error(png, "the file ends early");
    memcpy(out, rest->data, size);
    *rest = str_rest(*rest, size);
}

static Status read_image(png_structp png, png_infop info, Decoding *decoding) {
    if (setjmp(png_jmpbuf(png)))
        return STATUS_INVALID;
    // Texts and profiles are compressed too, so a small file could take long to read.
    static const uint8_t skipped[] = "zTXt\0iTXt\0tEXt\0iCCP\0sPLT";
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, skipped, sizeof skipped / 5);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png, info);
    TRY(decoding_begin(decoding, png_get_image_width(png, info), png_get_image_height(png, info)));

    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    const Pixels *stored = &decoding->stored;
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < (size_t)stored->extent.height; y++)
            png_read_row(png, stored->data + y * stored->extent.width * RGBA, NULL);
    png_read_end(png, info);

    uint8_t *exif;
    png_uint_32 size;
    if (png_get_eXIf_1(png, info, &size, &exif))
        decoding->orientation = exif_orientation((Str){(const char *)exif, size});
    return STATUS_OK;
}

Status png_decode(Decoding *decoding) {
    png_structp png =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, decoding, give_up, ignore_warning);
    png_infop info = png_create_info_struct(png);
    Str rest = decoding->file;
    png_set_read_fn(png, &rest, read_bytes);
    const Status status = info ? read_image(png, info, decoding)
                               : FAIL(decoding->error, STATUS_BUSY, "libpng has no memory");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
