// How an engine is to be opened.
#pragma once

#include "engine/types/images.h"
#include "engine/types/strategy.h"

typedef enum {
    LOAD_AUTO,
    LOAD_SAFETENSORS,
    LOAD_GGUF,
    LOAD_DUMMY, // random weights
} LoadFormat;

typedef enum {
    DTYPE_BFLOAT16,
    DTYPE_FLOAT32,
} ComputeType;

// What becomes of a matrix that is stored as floats, from the finest to the coarsest.
typedef enum {
    QUANTIZE_NONE,
    QUANTIZE_INT8,
    QUANTIZE_INT4,
} Quantization;

typedef enum {
    KV_CACHE_AUTO, // as the activations
    KV_CACHE_BFLOAT16,
    KV_CACHE_INT8,
} KvCacheType;

typedef enum {
    GEMM_TUNED, // ours, unless the tuning profile prefers oneDNN
    GEMM_TESSERA,
    GEMM_ONEDNN,
} GemmLibrary;

typedef enum {
    OFFLOAD_HEAD = 1,
    OFFLOAD_DENSE = 2,
    OFFLOAD_VISION = 4,
} OffloadPart;

typedef enum {
    SCHEDULE_FCFS,
    SCHEDULE_PRIORITY,
} SchedulingPolicy;

typedef enum {
    REASONING_PARSER_UNSET, // that of a JSON config, or else qwen3
    REASONING_PARSER_QWEN3,
    REASONING_PARSER_NONE,
} ReasoningParser;

typedef enum {
    REUSE_EXACT,
    REUSE_APPROXIMATE,
} PrefixReuse;

// Macros, since the help text quotes them.
#define DEFAULT_BATCH_TOKENS 2048 // 64 rows for each of the 35B model's experts
#define DEFAULT_MAX_NUM_SEQS 32
#define DEFAULT_SEAM 32 // measured: see docs/accuracy.md

// The values of the flags of the same names, within the ranges that their rows in engine/flags
// give. Zero or NULL asks for the default. Each Json is an object. An engine borrows all that this
// points to, until it is closed.
typedef struct {
    const char *model;    // a folder, a GGUF file or a Hub id
    const char *revision; // of a Hub id
    LoadFormat load_format;
    float expert_imbalance;   // of dummy weights: the busiest expert's tokens over the mean
    const Json *hf_overrides; // laid over config.json

    const char *generation_config; // auto, vllm or a folder
    const Json *override_generation_config;
    const char *chat_template; // a file, or the template itself
    const Json *default_chat_template_kwargs;
    ReasoningParser reasoning_parser;
    const Json *reasoning_config, *structured_outputs_config;
    const struct ToolSyntax *tool_call_parser;

    ComputeType dtype;
    bool deterministic;
    Quantization quantization, dense_quantization;
    KvCacheType kv_cache_dtype;
    const struct Tier *isa;
    GemmLibrary prefill_gemm;
    unsigned offload;        // a set of OffloadPart
    const char *tuning;      // a tuning profile, or none
    bool tuning_is_optional; // one that cannot be read is then only a warning

    Strategy placement;
    const char *topology;   // an hwloc XML file or synthetic description
    const char *numa_nodes; // a list like 0-2,5, which only the topology can resolve
    bool huge_pages, no_huge_pages;
    int threads;
    int tensor_parallel_size, data_parallel_size;

    SchedulingPolicy scheduling_policy;
    const Json *speculative_config;
    bool no_default_drafts; // for a benchmark, whose made-up prompts would get replies that loop
    int max_model_len;
    int max_num_seqs;
    int max_num_batched_tokens;
    int long_prefill_token_threshold;
    float max_token_gap; // in seconds

    size_t kv_cache_memory_bytes;
    size_t request_memory_bytes;
    size_t store_bytes; // that a front end keeps beside them: 0 is none, and SIZE_MAX the default
    float gpu_memory_utilization; // the share of RAM

    bool no_prefix_caching;
    size_t prefix_cache_memory_bytes;
    const char *prefix_cache_dir;
    size_t prefix_cache_disk_bytes;
    PrefixReuse prefix_reuse;
    int prefix_reuse_seam;

    ImageOptions images;

    // Called now and then by engine_open, on its own thread, with the share of the weights that is
    // loaded.
    void (*on_progress)(void *context, double share);
    void *progress_context;
} EngineOptions;
