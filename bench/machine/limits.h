// What a benchmark needs of an open engine: the work that a token takes, and how fast the engine's
// threads could at best do such work. docs/benchmark.md says what is counted.
#pragma once

#include "engine/engine.h"

// What a multiply-add takes as input. Each counts as two operations.
typedef enum {
    ARITHMETIC_FP32,
    ARITHMETIC_BF16,
    ARITHMETIC_INT8,
    ARITHMETIC_COUNT,
} Arithmetic;

enum {
    READ_PATTERNS = 8
};

typedef struct {
    double read[READ_PATTERNS];    // bytes a second; in [i], each thread reads i + 1 streams
    double peak[ARITHMETIC_COUNT]; // operations a second; 0 where the kernels' tier has none
} MachineLimits;

typedef struct {
    char cpu_name[96];
    const char *kernels; // static
    Strategy placement;
    int threads, sockets, nodes, replicas;
    int first_socket_threads;
    bool is_emulated; // the nodes are those of --topology
    size_t weight_bytes;
} EngineFacts;

EngineFacts engine_facts(const Engine *engine);
EngineFacts runtime_facts(const struct Runtime *runtime);

// The path, which lives as long as the engine; or NULL if the model is no GGUF file.
const char *engine_gguf_file(const Engine *engine);

// Runs a thread in the place of each of the engine's, on its weights, for up to a second or two.
// No request may be at work. Each `round` reads other weights. Each peak is timed for a spell.
MachineLimits engine_measure_limits(const Engine *engine, int round, double spell_seconds);

// The bytes that cross the memory bus for each token, when `streams` requests decode together with
// `context` tokens each. They take the experts that `routing` has counted, or if that is empty,
// choose evenly.
double engine_decode_bytes(const Engine *engine, int streams, double context,
                           const Routing *routing);

// The bytes of one request's step with a token and its drafts, and the operations of all those
// rows.
double engine_check_work(const Engine *engine, int rows, double context, const Routing *routing,
                         double operations[ARITHMETIC_COUNT]);

// The operations that one prompt of `length` tokens takes, if `streams` of them come together.
void engine_prefill_operations(const Engine *engine, int streams, int length,
                               double operations[ARITHMETIC_COUNT]);
