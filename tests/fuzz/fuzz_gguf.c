// An input is a GGUF file, or two parts with "<PART>" between them. After "<SIDECAR>" comes
// a file that lies beside it, both as its mmproj and as its MTP head. All their readers are tried.
#include "engine/base/memory.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzz.h"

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
    free(model);
    return 0;
}
