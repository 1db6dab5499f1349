// The matrices that kernels are timed on: their shapes in a model, and their formats.
#pragma once

#include "engine/kernel/kernel.h"
#include "engine/types/model_config.h"
#include "engine/types/options.h"

// The options' model, or the 35B geometry if they name none.
Status geometry_read(const EngineOptions *options, ModelConfig *config, Error *error);

typedef enum {
    MATRIX_MIXER_INPUT,
    MATRIX_MIXER_OUTPUT,
    MATRIX_GATE_UP, // an expert's, if there are any
    MATRIX_DOWN,
    MATRIX_KINDS,
} MatrixKind;

enum {
    MAX_PIECE_OUTPUTS = 2048
};

// One thread's part of a matrix.
typedef struct {
    const char *name;
    int outputs, columns;
    Epilogue epilogue;
} MatrixPiece;

MatrixPiece piece_of(const ModelConfig *config, MatrixKind kind);

// BF16, FP8, or the name of a type of GGUF.
Status format_layout(const char *name, Layout *layout, Error *error);

// Random weights, in place of zeros: a core that multiplies those draws less power and runs faster.
// The caller frees the panel.
void *random_panel(const Layout *layout, int columns);
