#include "tests/fuzz/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "engine/base/utf8.h"
#include "engine/files/tensors.h"
#include "engine/load/checkpoint/checkpoint.h"
#include "engine/load/checkpoint/sidecars.h"
#include "engine/load/config/config.h"
#include "engine/load/config/quantization_config.h"
#include "engine/load/config/rope.h"
#include "engine/load/config/vision_setup.h"
#include "engine/load/weights/vision_weights.h"
#include "engine/text/chat_template.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "tests/fuzz/fuzz.h"

static char *folder;

static void remove_folder(void) {
    DIR *entries = opendir(folder);
    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        unlinkat(dirfd(entries), entry->d_name, 0);
    if (entries)
        closedir(entries);
    rmdir(folder);
    free(folder);
}

const char *scratch_folder(void) {
    if (!folder) {
        const char *parent = getenv("TMPDIR");
        folder = mem_format("%s/tessera-fuzz-XXXXXX", parent ? parent : P_tmpdir);
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    return folder;
}

Str take_piece(Str *input, Str separator) {
    const size_t cut = MIN(str_find(*input, separator), input->size);
    const Str piece = str_slice(*input, 0, cut);
    *input = str_slice(*input, MIN(cut + separator.size, input->size), input->size);
    return piece;
}

void scratch_write(const char *name, Str contents) {
    char *path = mem_format("%s/%s", scratch_folder(), name);
    unlink(path);
    if (contents.size > 0) {
        const int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        REQUIRE(write(descriptor, contents.data, contents.size) == (ssize_t)contents.size);
        close(descriptor);
    }
    free(path);
}

static bool accepted(Status status, const Error *error) {
    if (status != STATUS_OK) {
        REQUIRE(error->message[0] && utf8_is_valid(str_from(error->message)));
        REQUIRE(!strchr(error->message, '\n'));
    }
    return status == STATUS_OK;
}

// Each tensor is found by its name, and all of its bytes can be read.
void check_tensors(const char *model) {
    Tensors *tensors;
    Error error = {{0}};
    if (!accepted(tensors_open(model, &tensors, &error), &error)) {
        REQUIRE(!tensors);
        return;
    }
    for (size_t i = 0; i < tensors_count(tensors); i++) {
        const StoredTensor *tensor = tensors_at(tensors, i);
        REQUIRE(tensors_find(tensors, tensor->name) == tensor);
        REQUIRE(tensor->dtype && tensor->rank >= 0 && tensor->rank <= TENSOR_MAX_RANK);
        double elements = 1;
        for (int axis = 0; axis < tensor->rank; axis++)
            elements *= (double)tensor->shape[axis];
        const double bits = 8 * (double)tensor->bytes;
        REQUIRE(bits >= elements && bits <= 64 * elements);
        if (!tensor_has_data(tensor)) {
            REQUIRE(tensor->bytes == 0 ||
                    tensor_read(tensor, tensor->bytes - 1, 1, &(char){0}, &error) == STATUS_IO);
            continue;
        }
        char *data = mem_alloc(tensor->bytes, 1);
        REQUIRE(tensor_read(tensor, 0, tensor->bytes, data, &error) == STATUS_OK);
        free(data);
    }
    tensors_close(&tensors);

    Checkpoint checkpoint;
    accepted(checkpoint_open(model, NULL, &checkpoint, &error), &error);
    checkpoint_close(&checkpoint);
}

void check_head(HeadParser *parse, const char *name, Str contents, bool opens) {
    size_t size = 0, needed = 0;
    Status status;
    do {
        size = MIN(needed + size / 2, contents.size);
        char *head = mem_copy(contents.data, size, 1); // so that a read beyond it is caught
        TensorFile file = {.descriptor = -1, .size = contents.size};
        Error error = {{0}};
        status = parse(&file, (Str){head, size}, &needed, &error);
        REQUIRE(!accepted(status, &error) || needed <= contents.size);
        tensor_file_close(&file);
        free(head);
    } while (status == STATUS_OK && needed > size);
    REQUIRE((status == STATUS_OK) == opens);
    if (!opens)
        return;
    Buffer header = {0};
    buffer_append(&header, str_slice(contents, 0, needed));
    tensor_file_mark_header(&header, contents.size);
    scratch_write(name, buffer_str(&header));
    buffer_free(&header);
}

static bool is_width(int width) {
    return width > 0 && width % VECTOR_STEP == 0;
}

// What the forward pass takes for granted.
static void check_geometry(const ModelConfig *config) {
    const AttentionConfig *attention = &config->attention;
    const DeltaConfig *delta = &config->delta;
    const FfnConfig *ffn = &config->ffn;
    REQUIRE(config->vocab_size > 0 && is_width(config->hidden_size) && config->norm_epsilon > 0);
    REQUIRE(config->max_positions > 0 && config->max_positions <= MAX_POSITIONS);
    REQUIRE(config->layer_count > 0 && config->layer_count <= MAX_LAYERS);
    REQUIRE(config->layers_of_kind[LAYER_DELTA] + config->layers_of_kind[LAYER_ATTENTION] ==
            config->layer_count);

    REQUIRE(is_width(attention->head_size) && attention->head_size <= MAX_HEAD_SIZE);
    REQUIRE(attention->kv_heads > 0 && attention->query_heads % attention->kv_heads == 0);
    REQUIRE(attention->rope_pairs > 0 && 2 * attention->rope_pairs <= attention->head_size);
    REQUIRE(isfinite(attention->rope_scale) && attention->rope_scale > 0);
    for (int j = 0; j < attention->rope_pairs; j++)
        REQUIRE(attention->rope_frequencies[j] > 0 && attention->rope_frequencies[j] <= 1);

    if (config->layers_of_kind[LAYER_DELTA] > 0) {
        REQUIRE(delta->key_heads > 0 && delta->value_heads % delta->key_heads == 0);
        REQUIRE(is_width(delta->key_size) && is_width(delta->value_size));
        REQUIRE(delta->conv_taps > 0 && delta->conv_taps <= MAX_CONV_TAPS);
    }
    REQUIRE(is_width(ffn->dense_width) || (ffn->dense_width == 0 && ffn->experts > 0));
    REQUIRE(ffn->active_experts <= ffn->experts);
    REQUIRE(ffn->experts == 0 || (ffn->active_experts > 0 && is_width(ffn->expert_width)));
}

void check_config(const char *model, const char *overrides) {
    ModelConfig config;
    GenerationConfig generation;
    Error error = {{0}};
    Json *patch = NULL;
    if (overrides && !accepted(json_parse(str_from(overrides), &patch, &error), &error))
        return;
    const bool is_read = (!patch || json_type(patch) == JSON_OBJECT) &&
                         accepted(config_read(model, patch, &config, &generation, &error), &error);
    json_free(&patch);
    if (!is_read)
        return;
    check_geometry(&config);
    const Sampling *sampling = &generation.sampling;
    REQUIRE(sampling->temperature >= 0 && sampling->top_p > 0 && sampling->top_k >= 0);
    REQUIRE(generation.eos_count <= MAX_EOS_TOKENS && generation.max_new_tokens > 0);
}

static void check_tower(const char *model, const char *file, const ModelConfig *config) {
    VisionSetup setup;
    Checkpoint checkpoint = {0};
    Error error = {{0}};
    if (!accepted(vision_setup_read(model, file, NULL, config, &setup, &error), &error) ||
        !accepted(tensors_open(file, &checkpoint.tensors, &error), &error))
        return;
    REQUIRE(setup.tower.out_size == config->hidden_size && setup.image_token < config->vocab_size);
    Kernels kernels = {0};
    kernels_init_reference(&kernels);
    Tower *tower = tower_create(&setup.tower, &kernels, FLOAT_F32, 1, (DeviceStream){0});
    accepted(vision_weights_check(&checkpoint, tower, &error), &error);
    tower_free(&tower);
    checkpoint_close(&checkpoint);
}

static void check_mtp(const char *model, const char *file, const ModelConfig *config) {
    Checkpoint checkpoint;
    Error error = {{0}};
    if (accepted(checkpoint_open(model, NULL, &checkpoint, &error), &error) &&
        accepted(checkpoint_add_mtp(&checkpoint, file, &error), &error))
        accepted(checkpoint_find(&checkpoint, config, (WeightName){MTP_HEAD, "fc"}, true,
                                 (Shape){2, {config->hidden_size, 2 * (size_t)config->hidden_size}},
                                 &(Weights){0}, &error),
                 &error);
    checkpoint_close(&checkpoint);
}

void check_sidecars(const char *model) {
    ModelConfig config;
    Error error = {{0}};
    if (config_read(model, NULL, &config, &(GenerationConfig){0}, &error) != STATUS_OK)
        return;
    char *file;
    if (accepted(sidecars_find_tower(model, &config, &file, &error), &error))
        check_tower(model, file, &config);
    free(file);
    if (accepted(sidecars_find_mtp(model, &config, &file, &error), &error))
        check_mtp(model, file, &config);
    free(file);
}

void check_scheme(const char *model) {
    Scheme scheme;
    Error error = {{0}};
    if (!accepted(scheme_read(model, NULL, &scheme, &error), &error))
        return;
    REQUIRE(scheme.size_count <= MAX_SCHEME_SIZES);
    for (int i = 0; i < scheme.size_count; i++)
        REQUIRE(scheme.sizes[i] > 0);
}

// Text becomes only tokens that exist.
void check_tokenizer(const char *model, Str text) {
    Tokenizer *tokenizer;
    Error error = {{0}};
    if (!accepted(tokenizer_open(model, &tokenizer, &error), &error)) {
        REQUIRE(!tokenizer);
        return;
    }
    const PlainRange second_half = {text.size / 2, text.size, false};
    const EncodeOptions options = {true, &second_half, 1};
    TokenList tokens = {0};
    if (!accepted(tokenizer_encode(tokenizer, text, options, &tokens, &error), &error))
        REQUIRE(tokens.count == 0);
    for (size_t i = 0; i < tokens.count; i++)
        REQUIRE(tokenizer_bytes(tokenizer, tokens.ids[i]).size > 0);
    REQUIRE(tokenizer_eos(tokenizer) < tokenizer_size(tokenizer));
    token_list_free(&tokens);
    tokenizer_close(&tokenizer);
}

void check_template(const char *model) {
    ChatTemplate *template;
    Error error = {{0}};
    if (!accepted(chat_template_open(model, NULL, &template, &error), &error))
        REQUIRE(!template);
    chat_template_close(&template);
}
