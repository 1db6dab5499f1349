// An input is an index, model.safetensors and the shard "b", with form feeds between them. A file
// that starts with "{" is a line of header and then the data, and is given the header's length.
#include <endian.h>

#include "engine/load/safetensors_index.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzz.h"

static void write_shard(const char *name, Str piece) {
    Buffer file = {0};
    if (str_starts_with(piece, STR("{"))) {
        const Str header = take_piece(&piece, STR("\n"));
        const uint64_t length = htole64(header.size);
        buffer_append(&file, (Str){(const char *)&length, sizeof length});
        buffer_append(&file, header);
    }
    buffer_append(&file, piece);
    scratch_write(name, buffer_str(&file));
    buffer_free(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Str input = {(const char *)data, size};
    scratch_write(SAFETENSORS_INDEX_NAME, take_piece(&input, STR("\f")));
    write_shard(SAFETENSORS_SINGLE_NAME, take_piece(&input, STR("\f")));
    write_shard("b", input);
    check_tensors(scratch_folder());
    return 0;
}
