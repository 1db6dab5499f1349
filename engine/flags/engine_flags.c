// Where vLLM has a flag for the same thing, ours has its name. No row has a preset, since a zeroed
// EngineOptions is the default.
#include "engine/flags/engine_flags.h"

#include <assert.h>
#include <limits.h>
#include <strings.h>

#include "engine/backend/tier.h"
#include "engine/text/chat_settings.h"
#include "engine/text/reply/tool_syntax.h"
#include "numa/plan.h"

#define FLAG(...) FLAG_OF(EngineOptions, __VA_ARGS__)
#define PEBIBYTE (INT64_C(1) << 50)

static void list_tiers(OptionChoice choices[MAX_RECORDS]) {
    size_t count = 0;
    choices[count++] = (OptionChoice){.name = "auto"};
    FOR_EACH_TIER (tier) {
        assert(count + 1 < MAX_RECORDS);
        choices[count++] = (OptionChoice){tier->name, .record = tier};
    }
}

static void list_tool_syntaxes(OptionChoice choices[MAX_RECORDS]) {
    size_t count = 0;
    for (const ToolSyntax *syntax = tool_syntaxes; syntax->name; syntax++) {
        assert(count + 2 < MAX_RECORDS);
        choices[count++] = (OptionChoice){syntax->name, .record = syntax};
        if (syntax->alias)
            choices[count++] = (OptionChoice){syntax->alias, .record = syntax, .is_alias = true};
    }
}

#define QUANTIZATIONS                                                                              \
    CHOICE("none", QUANTIZE_NONE), CHOICE("int8", QUANTIZE_INT8), CHOICE("int4", QUANTIZE_INT4)
#define AS_INT8(name)                                                                              \
    ALIAS(name, QUANTIZE_INT8, "is taken as int8, for matrices that are stored as floats")
#define STORED(name) ALIAS(name, QUANTIZE_NONE, "is not needed: the tensors show their own format")

// vLLM's flag mostly names the format that a checkpoint is stored in.
static const OptionChoice quantization_methods[] = {
    QUANTIZATIONS,
    AS_INT8("fp8"),
    AS_INT8("experts_int8"),
    STORED("awq"),
    STORED("awq_marlin"),
    STORED("gptq"),
    STORED("gptq_marlin"),
    STORED("moe_wna16"),
    STORED("compressed-tensors"),
    STORED("auto-round"),
    STORED("modelopt"),
    STORED("modelopt_fp4"),
    STORED("modelopt_mixed"),
    STORED("quark"),
    STORED("mxfp4"),
    STORED("gguf"),
    {0},
};

static Status refuse_gguf_type(const char *text, Error *error) {
    if ((strspn(text, "Qq") == 1 || strncasecmp(text, "IQ", 2) == 0) && strchr(text, '_'))
        return FAIL(error, STATUS_INVALID,
                    "%.40s names a type of GGUF; choose such a file with MODEL:%.40s, or quantize "
                    "while loading with --quantization int8 or int4",
                    text, text);
    return STATUS_OK;
}

static Status check_media_domain(const char *host, Error *error) {
    const char *colon = strchr(host, ':'); // an IPv6 address has several
    if (strpbrk(host, "/*,") || (colon && colon == strrchr(host, ':')))
        return FAIL(error, STATUS_INVALID,
                    "--allowed-media-domains '%.200s' is not a host; give each one's exact name, "
                    "with no scheme or port",
                    host);
    return STATUS_OK;
}

// These are in two groups.
#define MODEL_FLAG(help) FLAG("--model", "MODEL", FLAG_TEXT, model, help, .alias = "--model-path")
#define ISA_FLAG                                                                                   \
    FLAG("--isa", "TIER", FLAG_RECORD, isa, "the best kernels to use", .list_records = list_tiers)
#define THREADS_FLAG                                                                               \
    FLAG("--threads", "N", FLAG_INT, threads, "compute threads, in all", 1, MAX_THREADS,           \
         .otherwise = "$OMP_NUM_THREADS, or one for each core within the CPU quota")
#define NODES_FLAG                                                                                 \
    FLAG("--numa-nodes", "LIST", FLAG_TEXT, numa_nodes,                                            \
         "use only these nodes, such as 0-2,5 or socket:1",                                        \
         .otherwise = "$CPU_VISIBLE_MEMORY_NODES, or all")

static const Flag model[] = {
    MODEL_FLAG("a folder, a GGUF file, or a Hugging Face Hub id"),
    FLAG("--revision", "REVISION", FLAG_TEXT, revision, "a branch, tag or commit on the Hub",
         .otherwise = "main"),
    FLAG("--load-format", "FORMAT", FLAG_CHOICE, load_format, "dummy makes random weights",
         .choices = CHOICES(CHOICE("auto", LOAD_AUTO), CHOICE("safetensors", LOAD_SAFETENSORS),
                            CHOICE("gguf", LOAD_GGUF), CHOICE("dummy", LOAD_DUMMY),
                            ALIAS("fastsafetensors", LOAD_SAFETENSORS, "is taken as safetensors"),
                            ALIAS("runai_streamer", LOAD_SAFETENSORS, "is taken as safetensors"))),
    FLAG("--expert-imbalance", "RATIO", FLAG_FLOAT, expert_imbalance,
         "for dummy: the busiest expert's tokens over the mean", 1, 1024),
    FLAG("--hf-overrides", "JSON", FLAG_JSON, hf_overrides, "changes to config.json"),
    FLAG("--generation-config", "SOURCE", FLAG_TEXT, generation_config,
         "of sampling defaults: auto for the model's, vllm for neutral ones, or a folder",
         .otherwise = "auto"),
    FLAG("--override-generation-config", "JSON", FLAG_JSON, override_generation_config,
         "changes to them; max_new_tokens caps every reply"),
    FLAG("--chat-template", "TEMPLATE", FLAG_TEXT, chat_template,
         "a Jinja file, or the template itself", .otherwise = "the model's"),
    FLAG("--default-chat-template-kwargs", "JSON", FLAG_JSON, default_chat_template_kwargs,
         "template variables that a request may override"),
    FLAG("--dtype", "TYPE", FLAG_CHOICE, dtype, "of the activations",
         .choices = CHOICES(CHOICE("auto", DTYPE_BFLOAT16), CHOICE("bfloat16", DTYPE_BFLOAT16),
                            CHOICE("float32", DTYPE_FLOAT32),
                            ALIAS("float", DTYPE_FLOAT32, "is taken as float32"),
                            ALIAS("float16", DTYPE_BFLOAT16, "is taken as bfloat16"),
                            ALIAS("half", DTYPE_BFLOAT16, "is taken as bfloat16"))),
    FLAG("--quantization", "TYPE", FLAG_CHOICE, quantization,
         "for feed-forward matrices that are stored as floats", .alias = "-q",
         .choices = quantization_methods, .check = refuse_gguf_type),
    FLAG("--dense-quantization", "TYPE", FLAG_CHOICE, dense_quantization,
         "for such projections and the head", .choices = CHOICES(QUANTIZATIONS),
         .check = refuse_gguf_type),
    FLAG("--kv-cache-dtype", "TYPE", FLAG_CHOICE, kv_cache_dtype, "auto follows --dtype",
         .choices =
             CHOICES(CHOICE("auto", KV_CACHE_AUTO), CHOICE("bfloat16", KV_CACHE_BFLOAT16),
                     CHOICE("int8", KV_CACHE_INT8), ALIAS("float16", KV_CACHE_BFLOAT16, NULL),
                     ALIAS("fp8", KV_CACHE_INT8, "is taken as int8"),
                     ALIAS("fp8_e4m3", KV_CACHE_INT8, "is taken as int8"),
                     ALIAS("fp8_e5m2", KV_CACHE_INT8, "is taken as int8"))),
    FLAG("--max-model-len", "N", FLAG_INT, max_model_len,
         "the most tokens in a prompt and its reply", 1, INT_MAX, .may_be_auto = true,
         .otherwise = "auto, which is the model's, or what the KV cache holds"),
    FLAG("--max-num-seqs", "N", FLAG_INT, max_num_seqs, "the most requests run at once", 1, 4096,
         .otherwise = NUMBER_TEXT(DEFAULT_MAX_NUM_SEQS) ", if memory allows"),
    FLAG("--speculative-config", "JSON", FLAG_JSON, speculative_config,
         "like {\"method\": \"none\"}, or mtp, suffix or ngram", .alias = "-sc",
         .otherwise = "auto, which is mtp and suffix"),
    FLAG("--deterministic", "", FLAG_SWITCH, deterministic,
         "the same bits for a request, whatever else the server does",
         .variable = "VLLM_BATCH_INVARIANT"),
    FLAG("--max-num-batched-tokens", "N", FLAG_INT, max_num_batched_tokens,
         "the most tokens in one step", 1, 1 << 15, .otherwise = NUMBER_TEXT(DEFAULT_BATCH_TOKENS)),
    FLAG("--kv-cache-memory-bytes", "N", FLAG_BYTES, kv_cache_memory_bytes,
         "the size of the KV cache, such as 4G", 1, PEBIBYTE, .otherwise = "by the memory left"),
    FLAG("--gpu-memory-utilization", "SHARE", FLAG_FLOAT, gpu_memory_utilization,
         "the most RAM to use, from 0 to 1", 0, 1, .otherwise = "all that is free"),
    ISA_FLAG,
    FLAG("--offload", "PARTS", FLAG_CHOICE, offload, "what goes to a GPU, parted by commas",
         .has_commas = true,
         .choices = CHOICES(CHOICE("head", OFFLOAD_HEAD), CHOICE("dense", OFFLOAD_DENSE),
                            CHOICE("vision", OFFLOAD_VISION))),
    FLAG("--prefill-gemm", "LIBRARY", FLAG_CHOICE, prefill_gemm, "for dense BF16 prefill",
         .choices = CHOICES(CHOICE("tessera", GEMM_TESSERA), CHOICE("onednn", GEMM_ONEDNN)),
         .otherwise = "the tuning profile's, or tessera"),
    FLAG("--tuning", "FILE", FLAG_TEXT, tuning, "a profile from `tessera tune`, or none",
         .otherwise = "the saved one"),
};

static const Flag prefix[] = {
    FLAG("--enable-prefix-caching", "", FLAG_SWITCH, no_prefix_caching,
         "--no-enable-prefix-caching turns it off", .is_inverse = true, .otherwise = "on"),
    FLAG("--prefix-cache-memory-bytes", "N", FLAG_BYTES, prefix_cache_memory_bytes,
         "for each replica", 1, PEBIBYTE, .otherwise = "half of what is left"),
    FLAG("--prefix-cache-dir", "FOLDER", FLAG_TEXT, prefix_cache_dir,
         "also keep it there, across restarts"),
    FLAG("--prefix-cache-disk-bytes", "N", FLAG_BYTES, prefix_cache_disk_bytes,
         "the most in that folder", 1, PEBIBYTE, .otherwise = "32G, or half of the space"),
    FLAG("--prefix-reuse", "MODE", FLAG_CHOICE, prefix_reuse,
         "approximate also reuses the text after an edit",
         .choices =
             CHOICES(CHOICE("exact", REUSE_EXACT), CHOICE("approximate", REUSE_APPROXIMATE))),
    FLAG("--prefix-reuse-seam", "N", FLAG_INT, prefix_reuse_seam,
         "how many of its first tokens are computed anew", 1, INT_MAX,
         .otherwise = NUMBER_TEXT(DEFAULT_SEAM)),
};

static const Flag images[] = {
    FLAG("--language-model-only", "", FLAG_SWITCH, images.language_model_only,
         "leave out the vision tower, and refuse images", .alias = "--no-mmproj"),
    FLAG("--mmproj", "FILE", FLAG_TEXT, images.mmproj, "a GGUF model's vision tower",
         .otherwise = "the mmproj file beside it"),
    FLAG("--limit-mm-per-prompt", "JSON", FLAG_JSON, images.limit_mm_per_prompt,
         "the most images in a prompt",
         .otherwise = "{\"image\": " NUMBER_TEXT(DEFAULT_MOST_IMAGES) "}"),
    FLAG("--mm-processor-kwargs", "JSON", FLAG_JSON, images.mm_processor_kwargs,
         "min_pixels and max_pixels, between which images are scaled",
         .otherwise =
             "{\"max_pixels\": " NUMBER_TEXT(DEFAULT_MAX_PIXELS) "}, or the model's if lower"),
    FLAG("--mm-processor-cache-gb", "GIB", FLAG_FLOAT, images.mm_processor_cache_gb,
         "for each replica's encoded images", 0, 1 << 20,
         .otherwise = NUMBER_TEXT(DEFAULT_IMAGE_CACHE_GIB) ", if memory allows",
         .given = offsetof(EngineOptions, images.has_cache_size)),
    FLAG("--media-io-kwargs", "JSON", FLAG_JSON, images.media_io_kwargs,
         "image.rgba_background_color is behind transparency", .otherwise = "white"),
    FLAG("--allowed-media-domains", "HOST...", FLAG_WORDS, images.allowed_media_domains,
         "fetch only from these, private ones too", .otherwise = "any public host",
         .check = check_media_domain, .guards = true),
};

static const Flag placement[] = {
    FLAG("--placement", "STRATEGY", FLAG_CHOICE, placement, "what each socket takes",
         .choices = strategy_choices),
    FLAG("--tensor-parallel-size", "N", FLAG_INT, tensor_parallel_size,
         "the most sockets for one copy of the model", 1, 1024, .alias = "-tp", .otherwise = "all"),
    FLAG("--data-parallel-size", "N", FLAG_INT, data_parallel_size,
         "how many copies of the model run", 1, MAX_TEAMS, .alias = "-dp",
         .otherwise = "as the placement has it"),
    THREADS_FLAG,
    NODES_FLAG,
    FLAG("--topology", "TOPOLOGY", FLAG_TEXT, topology,
         "plan for an hwloc XML file or synthetic description", .otherwise = "this machine"),
    FLAG("--no-huge-pages", "", FLAG_SWITCH, no_huge_pages, "do without transparent huge pages"),
    FLAG("--huge-pages", "", FLAG_SWITCH, huge_pages, "use them whatever the tuning profile says"),
};

static const Flag reply_format[] = {
    FLAG("--reasoning-parser", "NAME", FLAG_CHOICE, reasoning_parser,
         "none leaves reasoning in content", .choices = reasoning_parsers, .otherwise = "qwen3"),
    FLAG("--reasoning-config", "JSON", FLAG_JSON, reasoning_config,
         "reasoning_end_str ends a budget, and may have words before </think>"),
    FLAG("--structured-outputs-config", "JSON", FLAG_JSON, structured_outputs_config,
         "disable_any_whitespace gives JSON answers one layout"),
    FLAG("--tool-call-parser", "NAME", FLAG_RECORD, tool_call_parser, "how the model writes calls",
         .list_records = list_tool_syntaxes, .otherwise = "as its template does"),
};

static const Flag scheduling[] = {
    FLAG("--scheduling-policy", "POLICY", FLAG_CHOICE, scheduling_policy, "the order of requests",
         .choices = CHOICES(CHOICE("fcfs", SCHEDULE_FCFS), CHOICE("priority", SCHEDULE_PRIORITY))),
    FLAG("--long-prefill-token-threshold", "N", FLAG_INT, long_prefill_token_threshold,
         "the most tokens of one prompt in a step", 0, INT_MAX, .otherwise = "no limit"),
    FLAG("--max-token-gap", "SECONDS", FLAG_FLOAT, max_token_gap,
         "a reply's longest wait while prompts are read", 0, 86400),
};

static const Flag request_memory[] = {
    FLAG("--request-memory-bytes", "N", FLAG_BYTES, request_memory_bytes,
         "the most for all requests' bodies, images and replies", 16 << 20, PEBIBYTE,
         .otherwise = "by the memory left"),
    FLAG("--responses-store-bytes", "N", FLAG_BYTES, store_bytes,
         "the most for stored responses; 0 stores none", 0, PEBIBYTE,
         .otherwise = "by the memory left"),
};

static const Flag kernel_target[] = {
    MODEL_FLAG("whose shapes are timed"),
    ISA_FLAG,
    THREADS_FLAG,
    NODES_FLAG,
};

const FlagGroup model_flags = {"Model", model, COUNT_OF(model)};
const FlagGroup prefix_flags = {"Prefix cache", prefix, COUNT_OF(prefix)};
const FlagGroup image_flags = {"Images", images, COUNT_OF(images)};
const FlagGroup placement_flags = {"Placement", placement, COUNT_OF(placement)};
const FlagGroup reply_format_flags = {"Reasoning and tools", reply_format, COUNT_OF(reply_format)};
const FlagGroup scheduling_flags = {"Scheduling", scheduling, COUNT_OF(scheduling)};
const FlagGroup request_memory_flags = {"A server's memory for requests", request_memory,
                                        COUNT_OF(request_memory)};
const FlagGroup kernel_target_flags = {"Target", kernel_target, COUNT_OF(kernel_target)};

Status engine_flags_set(EngineOptions *options, const char *name, const char *text, Arena *arena,
                        Error *error) {
    static const FlagGroup *const groups[] = {&model_flags, &placement_flags, NULL};
    const Flag *flag = flag_named(groups, name);
    if (!flag)
        return FAIL(error, STATUS_INVALID, "%.60s is no flag of the model or its placement", name);
    return text ? flag_store(flag, text, options, arena, error)
                : FAIL(error, STATUS_INVALID, "%s needs a value", name);
}
