// A file is refused with a reason, or else gives pixels that can be resized.
#include "engine/media/decode.h"
#include "engine/media/resize.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const DecodeOptions options = {.most_pixels = 1 << 16};
    Pixels pixels;
    Extent extent;
    Error error = {{0}};
    if (image_decode((Str){(const char *)data, size}, &options, &pixels, &error) != STATUS_OK) {
        REQUIRE(!pixels.data && error.message[0]);
        return 0;
    }
    REQUIRE(extent_area(pixels.extent) > 0 && extent_area(pixels.extent) <= options.most_pixels);
    if (resize_choose(pixels.extent, (SizeRule){32, 1024, 4096}, &extent, &error) == STATUS_OK)
        resize(&pixels, extent);
    free(pixels.data);
    return 0;
}
