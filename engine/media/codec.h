// What decode.c asks of each format.
#pragma once

#include "engine/base/str.h"
#include "engine/types/pixels.h"

typedef struct {
    Str file;
    size_t most_pixels;
    Error *error;

    Pixels stored;   // RGBA, as the file has it; the caller frees it, also after a failure
    int orientation; // EXIF's, from 1 to 8; 0 if there is none
} Decoding;

Status jpeg_decode(Decoding *decoding);
Status png_decode(Decoding *decoding);
Status webp_decode(Decoding *decoding);

// Checks the size that a header gives, and allocates `stored`. Call it before any pixel is read.
Status decoding_begin(Decoding *decoding, uint32_t width, uint32_t height);

// Always fails.
Status decoding_refuse(const Decoding *decoding, const char *format, const char *reason);

// Of a TIFF structure, with or without "Exif\0\0" in front. 0 if it has none, or is malformed.
int exif_orientation(Str exif);
