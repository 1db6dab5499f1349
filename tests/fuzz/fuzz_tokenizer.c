// An input is tokenizer.json, tokenizer_config.json and a text, with form feeds between them.
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Str input = {(const char *)data, size};
    scratch_write("tokenizer.json", take_piece(&input, STR("\f")));
    scratch_write("tokenizer_config.json", take_piece(&input, STR("\f")));
    check_tokenizer(scratch_folder(), input);
    check_template(scratch_folder());
    return 0;
}
