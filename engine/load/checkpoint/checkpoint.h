// A checkpoint's weights, by the names that transformers gives Qwen3.5's, whatever its files call
// them.
#pragma once

#include "engine/load/format/expect.h"
#include "engine/load/format/repack.h"
#include "engine/load/format/scheme.h"
#include "engine/load/format/stored.h"
#include "engine/model/precision.h"
#include "engine/types/model_config.h"

// A zeroed Checkpoint has random weights.
typedef struct {
    Tensors *tensors;
    Tensors *mtp; // those of an mtp-*.gguf, of which only the head is read; or NULL
    Scheme scheme;
    char root[96], head_root[96],
        mtp_root[96]; // what comes before "layers.", "lm_head." and "mtp."
} Checkpoint;

// Refuses a tensor that may change the weights in a way that is not implemented. `overrides` is as
// for config_read.
Status checkpoint_open(const char *model, const Json *overrides, Checkpoint *checkpoint,
                       Error *error);
void checkpoint_close(Checkpoint *checkpoint);

// Takes the MTP head from another GGUF file.
Status checkpoint_add_mtp(Checkpoint *checkpoint, const char *path, Error *error);

enum {
    NO_LAYER = -1,
    MTP_HEAD = -2, // its own weights; those of its layer count as the layer after the last
};

typedef struct {
    int layer;
    const char *text; // what follows "layers.N.", "mtp." or the root
} WeightName;

static inline bool weight_is_mtp(const ModelConfig *config, WeightName name) {
    return name.layer == MTP_HEAD || (name.layer >= 0 && name.layer == config->layer_count);
}

typedef struct {
    StoredMatrix matrix; // all of the shape's sizes but the last count as rows
    Shuffle row_order, column_order;
    bool is_converted;     // a norm has its 1 added, and A_log has become -exp(A_log)
    Quantization coarsest; // that it may get while it is loaded
} Weights;

// `name` may be a module's or a tensor's.
bool checkpoint_has(const Checkpoint *checkpoint, const ModelConfig *config, WeightName name);

// Checks the weights of a linear module or a stack of them, in any format, or else of one tensor.
// It reads no data. The vision tower passes no `config`, and only names with NO_LAYER.
Status checkpoint_find(const Checkpoint *checkpoint, const ModelConfig *config, WeightName name,
                       bool is_module, Shape shape, Weights *weights, Error *error);

// As transformers does, unties a head that the checkpoint stores with other floats than the
// embedding's.
Status checkpoint_check_tie(const Checkpoint *checkpoint, ModelConfig *config, Error *error);
