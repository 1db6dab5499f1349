// Prompts that are cut from a text file. Each starts at a place of its own, and no two open alike,
// so no prefix cache can serve one from another.
#pragma once

#include "bench/suite/report.h"

// A zeroed Dataset may be freed.
typedef struct {
    const char *path;
    Buffer text; // the start of the file, with no BOM, and with LF at the ends of lines
    TokenList tokens;
    int *starts; // ascending: where in `tokens` a prompt may start
    size_t start_count;
} Dataset;

// `path` must outlive it.
Status dataset_read(Dataset *dataset, const char *path, Error *error);
void dataset_free(Dataset *dataset);

// Appends to `tokens`, and adds no special tokens.
typedef Status TextTokenizer(const void *context, Str text, TokenList *tokens, Error *error);

// Tokenizes as much of the text as the benchmark can use. Fails if that is too little.
Status dataset_prepare(Dataset *dataset, const Benchmark *benchmark, TextTokenizer *tokenize,
                       const void *context, Error *error);

// Replaces the prompts of a trial of a subject's result `index`. `repeat` is -1 for a warm-up. The
// loads of a search may have prompts that others had.
void dataset_fill(const Dataset *dataset, const Benchmark *benchmark, int index, int repeat,
                  Trial *trial);

// Whether prompts that are sent together have to share text.
bool dataset_overlaps(const Dataset *dataset, const Benchmark *benchmark, Load load);
