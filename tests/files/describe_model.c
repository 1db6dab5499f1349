// Prints what the readers make of a model, for the Python tests. A failure prints its message, and
// exits with its Status.
//
//     describe_model MODEL tensors              a line for each: name, type, shape and bytes
//     describe_model MODEL data                 the same, with the bytes themselves in hex
//     describe_model MODEL config [OVERRIDES]   JSON
#include <stdio.h>
#include <string.h>
#include <sysexits.h>

#include "engine/files/tensors.h"
#include "engine/load/config/config.h"
#include "engine/load/config/family.h"
#include "tests/options.h"

static Status print_data(const StoredTensor *tensor, Error *error) {
    uint8_t *data = mem_alloc(tensor->bytes, 1);
    const Status status = tensor_read(tensor, 0, tensor->bytes, data, error);
    for (size_t i = 0; i < tensor->bytes; i++)
        printf("%02x", data[i]);
    free(data);
    return status;
}

static Status print_tensors(const char *model, bool with_data, Error *error) {
    Tensors *tensors;
    TRY(tensors_open(model, &tensors, error));
    Status status = STATUS_OK;
    for (size_t i = 0; i < tensors_count(tensors) && status == STATUS_OK; i++) {
        const StoredTensor *tensor = tensors_find(tensors, tensors_at(tensors, i)->name);
        printf("%s\t%s\t", tensor->name, tensor->dtype);
        for (int axis = 0; axis < tensor->rank; axis++)
            printf("%zu ", tensor->shape[axis]);
        putchar('\t');
        if (with_data)
            status = print_data(tensor, error);
        else
            printf("%zu", tensor->bytes);
        putchar('\n');
    }
    tensors_close(&tensors);
    return status;
}

#define PRINT(object, member) printf("\"" #member "\": %.9g, ", (double)(object).member)

static void print_geometry(const ModelConfig *config) {
    printf("\"family\": \"%s\", ", config->family->model_type);
    PRINT(*config, vocab_size), PRINT(*config, hidden_size);
    PRINT(*config, embedding_scale), PRINT(*config, residual_epsilon), PRINT(*config, logits_scale);
    PRINT(config->attention, scale), PRINT(config->ffn, normalizes_top_k);
    PRINT(*config, max_positions), PRINT(*config, norm_epsilon), PRINT(*config, tied_head);
    PRINT(config->attention, query_heads), PRINT(config->attention, kv_heads);
    PRINT(config->attention, head_size), PRINT(config->attention, rope_scale);
    PRINT(config->delta, key_heads), PRINT(config->delta, value_heads);
    PRINT(config->delta, key_size), PRINT(config->delta, value_size);
    PRINT(config->delta, conv_taps);
    PRINT(config->ffn, dense_width), PRINT(config->ffn, expert_width);
    PRINT(config->ffn, experts), PRINT(config->ffn, active_experts);
    printf("\"layers\": \"");
    for (int i = 0; i < config->layer_count; i++)
        putchar(config->layer_kinds[i] == LAYER_DELTA ? 'D' : 'A');
    printf("\", \"rope_frequencies\": [");
    for (int j = 0; j < config->attention.rope_pairs; j++)
        printf("%s%.9g", j > 0 ? ", " : "", config->attention.rope_frequencies[j]);
    putchar(']');
}

static Status print_config(const char *model, const char *overrides, Error *error) {
    ModelConfig config;
    GenerationConfig generation;
    TRY(config_read(model, json_literal(overrides), &config, &generation, error));
    printf("{\"geometry\": {");
    print_geometry(&config);
    printf("}, ");
    PRINT(generation.sampling, temperature), PRINT(generation.sampling, top_k);
    PRINT(generation.sampling, top_p), PRINT(generation.sampling, min_p);
    PRINT(generation.sampling, repetition_penalty);
    printf("\"eos\": [");
    for (int i = 0; i < generation.eos_count; i++)
        printf("%s%d", i > 0 ? ", " : "", generation.eos[i]);
    puts("]}");
    return STATUS_OK;
}

int main(int argc, char **argv) {
    if (argc < 3)
        return EX_USAGE;
    Error error;
    const Status status = strcmp(argv[2], "config") == 0
                              ? print_config(argv[1], argv[3], &error)
                              : print_tensors(argv[1], strcmp(argv[2], "data") == 0, &error);
    if (status != STATUS_OK)
        puts(error.message);
    return (int)status;
}
