// An input is an index, model.safetensors and the shard "b", with form feeds between them. A file
// that starts with "{" is a line of header and then the data, and is given the header's length.
#include <endian.h>

#include "engine/files/safetensors_file.h"
#include "engine/files/safetensors_index.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzz.h"

// The caller frees the file's contents.
static Buffer write_shard(const char *name, Str piece) {
    Buffer file = {0};
    if (str_starts_with(piece, STR("{"))) {
        const Str header = take_piece(&piece, STR("\n"));
        const uint64_t length = htole64(header.size);
        buffer_append(&file, (Str){(const char *)&length, sizeof length});
        buffer_append(&file, header);
    }
    buffer_append(&file, piece);
    scratch_write(name, buffer_str(&file));
    return file;
}

// Frees `contents`.
static void keep_header_alone(const char *name, Buffer contents) {
    char *path = mem_format("%s/%s", scratch_folder(), name);
    TensorFile file;
    const bool opens = safetensors_file_open(&file, path, &(Error){{0}}) == STATUS_OK;
    if (file.held == file.size) // or else the input is a header already
        check_head(safetensors_head_parse, name, buffer_str(&contents), opens);
    tensor_file_close(&file);
    buffer_free(&contents);
    free(path);
}

static void check_shard_names(void) {
    SafetensorsIndex index;
    if (safetensors_index_read(scratch_folder(), &index, &(Error){{0}}) != STATUS_OK)
        return;
    safetensors_are_one_model((char *const *)index.shards, index.shard_count);
    safetensors_index_free(&index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Str input = {(const char *)data, size};
    scratch_write(SAFETENSORS_INDEX_NAME, take_piece(&input, STR("\f")));
    const Buffer single = write_shard(SAFETENSORS_SINGLE_NAME, take_piece(&input, STR("\f")));
    const Buffer shard = write_shard("b", input);
    check_tensors(scratch_folder());
    check_shard_names();
    keep_header_alone(SAFETENSORS_SINGLE_NAME, single);
    keep_header_alone("b", shard);
    check_tensors(scratch_folder());
    return 0;
}
