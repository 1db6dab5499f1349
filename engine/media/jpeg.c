#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "engine/base/account.h"
#include "engine/base/sizes.h"
#include "engine/media/codec.h"

enum {
    MAX_SCANS = 100 // each passes over the whole image, and takes only a few bytes of the file
};

typedef struct {
    struct jpeg_decompress_struct jpeg; // first, so that the library's pointer is this one too
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    int orientation;
    jmp_buf escape;
    char reason[JMSG_LENGTH_MAX];
} Reader;

static void give_up(j_common_ptr jpeg) {
    Reader *reader = (Reader *)jpeg;
    jpeg->err->format_message(jpeg, reader->reason);
    longjmp(reader->escape, 1);
}

// After a warning libjpeg makes up the pixels that it lacks. Only these leave the picture whole.
static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
        code != JWRN_ADOBE_XFORM && code != JWRN_NOT_SEQUENTIAL)
        give_up(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    Reader *reader = (Reader *)jpeg;
    if (reader->jpeg.input_scan_number <= MAX_SCANS)
        return;
    snprintf(reader->reason, sizeof reader->reason, "it has more than %d scans", MAX_SCANS);
    longjmp(reader->escape, 1);
}

// Reads an APP1 segment in place. jpeg_save_markers takes time with the square of their number.
static boolean read_exif(j_decompress_ptr jpeg) {
    Reader *reader = (Reader *)jpeg;
    const uint8_t *at = jpeg->src->next_input_byte;
    const size_t left = jpeg->src->bytes_in_buffer;
    const size_t size = left < 2 ? SIZE_MAX : (size_t)MAX(at[0] << 8 | at[1], 2);
    if (size > left)
        ERREXIT(jpeg, JERR_INPUT_EOF);
    else if (!reader->orientation)
        reader->orientation = exif_orientation((Str){(const char *)at + 2, size - 2});
    jpeg->src->skip_input_data(jpeg, (long)size);
    return TRUE;
}

// Files hold the inks inverted, as Adobe's programs write them.
static void rgba_from_cmyk(uint8_t *pixel, size_t count) {
    for (; count > 0; count--, pixel += RGBA) {
        for (int c = 0; c < RGB; c++)
            pixel[c] = (uint8_t)((pixel[c] * pixel[RGB] + 127) / 255);
        pixel[RGB] = 255;
    }
}

static Status read_image(Reader *reader, Decoding *decoding) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    if (setjmp(reader->escape))
        return decoding_refuse(decoding, "JPEG", reader->reason);
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, (const uint8_t *)decoding->file.data, decoding->file.size);
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, read_exif);
    jpeg_read_header(jpeg, TRUE);
    TRY(decoding_begin(decoding, jpeg->image_width, jpeg->image_height));
    if (jpeg_has_multiple_scans(jpeg)) // libjpeg then holds every coefficient
        TRY(mem_claim(extent_area(decoding->stored.extent) * jpeg->num_components,
                      decoding->error));
    decoding->orientation = reader->orientation;

    const bool is_cmyk = jpeg->out_color_space == JCS_CMYK;
    jpeg->out_color_space = is_cmyk ? JCS_CMYK : JCS_EXT_RGBA;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        uint8_t *line =
            decoding->stored.data + (size_t)jpeg->output_scanline * jpeg->output_width * RGBA;
        jpeg_read_scanlines(jpeg, &line, 1);
        if (is_cmyk)
            rgba_from_cmyk(line, jpeg->output_width);
    }
    jpeg_finish_decompress(jpeg);
    return STATUS_OK;
}

Status jpeg_decode(Decoding *decoding) {
    Reader reader = {.progress.progress_monitor = on_progress};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = give_up;
    reader.errors.emit_message = on_message;
    const Status status = read_image(&reader, decoding);
    jpeg_destroy_decompress(&reader.jpeg);
    return status;
}
