// How an engine is to be opened.
#pragma once

#include "engine/types/images.h"

// Zero or NULL asks for the default. The strings are the values of the flags of the same names;
// engine_open checks them, and keeps none.
typedef struct {
    const char *model;                        // a folder, a GGUF file or a Hub id
    const char *revision;                     // of a Hub id
    const char *load_format;                  // auto, safetensors, gguf or dummy
    const char *hf_overrides;                 // a JSON object laid over config.json
    const char *chat_template;                // a file, or the template itself
    const char *dtype;                        // auto, bfloat16 or float32
    const char *quantization;                 // int8, int4, or vLLM's name of a stored format
    const char *dense_quantization;           // int8 or int4
    const char *kv_cache_dtype;               // auto, bfloat16, int8 or fp8
    const char *isa;                          // auto, reference, avx2, avx512 or amx
    const char *prefill_gemm;                 // tessera or onednn
    const char *generation_config;            // auto, vllm or a folder
    const char *override_generation_config;   // a JSON object laid over that
    const char *scheduling_policy;            // fcfs or priority
    const char *reasoning_parser;             // qwen3 or none
    const char *reasoning_config;             // a JSON object
    const char *structured_outputs_config;    // a JSON object
    const char *tool_call_parser;             // qwen3_coder, hermes or granite
    const char *default_chat_template_kwargs; // a JSON object
    const char *speculative_config;           // a JSON object
    const char *offload;                      // a list of head, dense and vision
    const char *placement;                    // auto, slice, expert, layer or replica
    const char *topology;                     // an hwloc XML file or synthetic description
    const char *numa_nodes;                   // a list like 0-2,5
    const char *tuning;                       // a tuning profile, or none
    bool tuning_is_optional;                  // one that cannot be read is then only a warning
    bool huge_pages, no_huge_pages;
    int threads;
    int tensor_parallel_size, data_parallel_size;
    int max_model_len;
    int max_num_seqs;
    int max_num_batched_tokens;
    int long_prefill_token_threshold;
    float max_token_gap; // in seconds
    size_t kv_cache_memory_bytes;
    size_t request_memory_bytes;
    size_t store_bytes; // that a front end keeps beside them: 0 is none, and SIZE_MAX the default
    float gpu_memory_utilization; // the share of RAM
    float expert_imbalance;       // of dummy weights: the busiest expert's tokens over the mean

    bool no_prefix_caching;
    size_t prefix_cache_memory_bytes;
    const char *prefix_cache_dir;
    size_t prefix_cache_disk_bytes;
    const char *prefix_reuse; // exact or approximate
    int prefix_reuse_seam;

    ImageOptions images;

    // Called now and then by engine_open, on its own thread, with the share of the weights that is
    // loaded.
    void (*on_progress)(void *context, double share);
    void *progress_context;
} EngineOptions;
