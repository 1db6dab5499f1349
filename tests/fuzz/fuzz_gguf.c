// An input is a GGUF file, or two parts with "<PART>" between them. After "<SIDECAR>" comes
// a file that lies beside it, both as its mmproj and as its MTP head. All their readers are tried.
#include "engine/base/memory.h"
#include "engine/files/gguf_header.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzz.h"

// From the file itself, at the start of each value.
static void check_borrowing(Str contents, const GgufKeys *keys) {
    for (size_t i = 0; i < keys->count; i++) {
        Buffer head = {0};
        buffer_append(&head, str_slice(contents, 0, keys->items[i].value_offset));
        const size_t borrowed = gguf_header_borrow(&head, keys);
        REQUIRE(head.size == keys->items[i].value_offset + borrowed);
        buffer_free(&head);
    }
}

static void check_header_alone(const char *model, const char *name, Str contents) {
    TensorFile file, header;
    GgufKeys keys;
    const bool opens = gguf_file_open(&file, model, &keys, &(Error){{0}}) == STATUS_OK;
    if (opens)
        check_borrowing(contents, &keys);
    gguf_keys_free(&keys);
    if (file.held == file.size) // or else the input is a header already
        check_head(gguf_head_parse, name, contents, opens);
    if (opens) {
        REQUIRE(gguf_file_open(&header, model, &keys, &(Error){{0}}) == STATUS_OK);
        REQUIRE(header.count == file.count && header.size == file.size);
        gguf_keys_free(&keys);
        tensor_file_close(&header);
        check_tensors(model);
    }
    tensor_file_close(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Str sidecar = {(const char *)data, size};
    Str input = take_piece(&sidecar, STR("<SIDECAR>"));
    const size_t model_size = input.size;
    const Str first = take_piece(&input, STR("<PART>"));
    const char *name = first.size < model_size ? "model-00001-of-00002.gguf" : "model.gguf";
    scratch_write(name, first);
    scratch_write("model-00002-of-00002.gguf", input);
    scratch_write("mmproj.gguf", sidecar);
    scratch_write("mtp-model.gguf", sidecar);

    char *model = mem_format("%s/%s", scratch_folder(), name);
    check_tensors(model);
    check_config(model, NULL);
    check_tokenizer(model, STR("<think>a ab 12<|im_end|> e\u0301\xFF abc<think><|im_end|>"));
    check_template(model);
    check_sidecars(model);
    check_header_alone(model, name, first);
    free(model);
    return 0;
}
