// usage: dump-pixels [WIDTH HEIGHT] <IMAGE >PPM
#include <stdio.h>
#include <stdlib.h>

#include "engine/media/decode.h"
#include "engine/media/resize.h"

int main(int argc, char **argv) {
    Buffer file = {0};
    for (int byte; (byte = getchar()) != EOF;)
        buffer_append_byte(&file, (char)byte);
    Pixels pixels;
    Error error;
    const DecodeOptions options = {.most_pixels = MAX_PIXELS, .background = {255, 255, 255}};
    const Status status = image_decode(buffer_str(&file), &options, &pixels, &error);
    buffer_free(&file);
    if (status != STATUS_OK) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    if (argc == 3)
        resize(&pixels, (Extent){(int)strtol(argv[1], NULL, 10), (int)strtol(argv[2], NULL, 10)});
    printf("P6 %d %d 255\n", pixels.extent.width, pixels.extent.height);
    fwrite(pixels.data, RGB, extent_area(pixels.extent), stdout);
    free(pixels.data);
    return EXIT_SUCCESS;
}
