// An input is config.json, generation_config.json and --hf-overrides, with form feeds between them.
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Str input = {(const char *)data, size};
    scratch_write("config.json", take_piece(&input, STR("\f")));
    scratch_write("generation_config.json", take_piece(&input, STR("\f")));
    Buffer overrides = {0};
    buffer_append(&overrides, input);
    check_config(scratch_folder(), input.size > 0 ? overrides.data : NULL);
    check_scheme(scratch_folder());
    buffer_free(&overrides);
    return 0;
}
