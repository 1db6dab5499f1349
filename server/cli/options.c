// Where vLLM has a flag for the same thing, ours has its name. docs/commands.md lists them all.
#include "server/cli/options.h"

#include <limits.h>
#include <math.h>

#include "engine/base/sizes.h"

// After the help text comes the range of a whole number.
#define FLAG(flag_name, value_name, flag_type, member, ...)                                        \
    {                                                                                              \
        .name = (flag_name), .value = (value_name), .type = (flag_type),                           \
        .offset = offsetof(Options, member), .help = __VA_ARGS__                                   \
    }

static const Flag serve[] = {
    FLAG("--host", "HOST", FLAG_TEXT, host, "the address to listen on (default 127.0.0.1)"),
    FLAG("--port", "N", FLAG_INT, port, "0 takes a free port (default 8000)", 0, 65535),
    FLAG("--served-model-name", "NAME...", FLAG_WORDS, served_model_names,
         "what clients call the model (default MODEL)"),
    FLAG("--reasoning-parser", "NAME", FLAG_TEXT, engine.reasoning_parser,
         "qwen3 splits reasoning from content"),
    FLAG("--reasoning-field", "NAME", FLAG_TEXT, reasoning_field,
         "both (default), reasoning or reasoning_content"),
    FLAG("--tool-call-parser", "NAME", FLAG_TEXT, engine.tool_call_parser,
         "qwen3_coder or qwen3_xml (default: as the template writes calls)"),
    FLAG("--enable-auto-tool-choice", "", FLAG_SWITCH, enable_auto_tool_choice, "always on"),
};

static const Flag generate[] = {
    FLAG("--prompt", "TEXT", FLAG_TEXT, prompt, "the text to continue"),
    FLAG("--chat", "", FLAG_SWITCH, chat, "answer the prompt as a user's message instead"),
};

static const Flag reply[] = {
    FLAG("--system-prompt", "TEXT", FLAG_TEXT, system_prompt, "a chat's system message"),
    FLAG("--chat-template-kwargs", "JSON", FLAG_TEXT, chat_template_kwargs,
         "variables for the chat template"),
    FLAG("--max-tokens", "N", FLAG_INT, max_tokens, "the longest reply", 1, INT_MAX),
    FLAG("--temperature", "X", FLAG_FLOAT, sampling.temperature, "0 is greedy"),
    FLAG("--top-k", "N", FLAG_INT, sampling.top_k, "sample from the N best tokens; 0 is off", -1,
         INT_MAX),
    FLAG("--top-p", "X", FLAG_FLOAT, sampling.top_p, "sample from this much probability"),
    FLAG("--min-p", "X", FLAG_FLOAT, sampling.min_p, "drop tokens below this share of the best"),
    FLAG("--presence-penalty", "X", FLAG_FLOAT, sampling.presence_penalty,
         "for a token that the reply has used"),
    FLAG("--frequency-penalty", "X", FLAG_FLOAT, sampling.frequency_penalty,
         "for each time that the reply has used it"),
    FLAG("--repetition-penalty", "X", FLAG_FLOAT, sampling.repetition_penalty,
         "for a token of the prompt or the reply; 1 is off"),
    FLAG("--seed", "N", FLAG_INT, seed, "makes sampling repeatable", 0, INT_MAX),
    FLAG("--stop", "TEXT...", FLAG_WORDS, stop, "end the reply before any of these"),
    FLAG("--ignore-eos", "", FLAG_SWITCH, ignore_eos, "go on past the end-of-text token"),
};

static const Flag model[] = {
    FLAG("--model", "MODEL", FLAG_TEXT, engine.model, "a folder, or a Hugging Face Hub id"),
    FLAG("--revision", "REVISION", FLAG_TEXT, engine.revision,
         "a branch, tag or commit on the Hub"),
    FLAG("--load-format", "FORMAT", FLAG_TEXT, engine.load_format,
         "auto, safetensors, or dummy for random weights"),
    FLAG("--hf-overrides", "JSON", FLAG_TEXT, engine.hf_overrides, "changes to config.json"),
    FLAG("--chat-template", "TEMPLATE", FLAG_TEXT, engine.chat_template,
         "a Jinja file, or the template itself"),
    FLAG("--default-chat-template-kwargs", "JSON", FLAG_TEXT, engine.default_chat_template_kwargs,
         "template variables that a request may override"),
    FLAG("--dtype", "TYPE", FLAG_TEXT, engine.dtype, "auto, bfloat16 or float32"),
    FLAG("--max-model-len", "N", FLAG_INT, engine.max_model_len,
         "the most tokens in a prompt and its reply", 1, INT_MAX),
    FLAG("--max-num-seqs", "N", FLAG_INT, engine.max_num_seqs, "the most requests run at once", 1,
         INT_MAX),
    FLAG("--max-num-batched-tokens", "N", FLAG_INT, engine.max_num_batched_tokens,
         "the most tokens in one step", 1, INT_MAX),
    FLAG("--kv-cache-memory-bytes", "N", FLAG_BYTES, engine.kv_cache_memory_bytes,
         "the size of the KV cache, such as 4G", 1, INT64_C(1) << 50),
    FLAG("--threads", "N", FLAG_INT, engine.threads, "compute threads", 1, INT_MAX),
    FLAG("--isa", "TIER", FLAG_TEXT, engine.isa, "auto, reference, avx2, avx512 or amx"),
    FLAG("--prefill-gemm", "LIBRARY", FLAG_TEXT, engine.prefill_gemm, "tessera or onednn"),
};

static const Flag general[] = {
    FLAG("--help", "", FLAG_SWITCH, help, "print this text"),
    FLAG("-h", "", FLAG_SWITCH, help, "the same"),
    FLAG("--version", "", FLAG_SWITCH, version, "print the version"),
};

const FlagGroup serve_flags = {"Server", serve, COUNT_OF(serve)};
const FlagGroup generate_flags = {"Prompt", generate, COUNT_OF(generate)};
const FlagGroup reply_flags = {"Reply (sampling defaults are the model's)", reply, COUNT_OF(reply)};
const FlagGroup model_flags = {"Model", model, COUNT_OF(model)};
const FlagGroup general_flags = {"General", general, COUNT_OF(general)};

Status options_parse(const FlagGroup *const *groups, char *const *arguments, Options *options,
                     Error *error) {
    *options = (Options){
        .host = "127.0.0.1",
        .port = 8000,
        .sampling = {.temperature = NAN,
                     .top_k = TOP_K_UNSET,
                     .top_p = NAN,
                     .min_p = NAN,
                     .presence_penalty = NAN,
                     .frequency_penalty = NAN,
                     .repetition_penalty = NAN},
        .seed = -1,
    };
    const char *operand;
    TRY(flags_parse(groups, arguments, options, &operand, error));
    if (operand && options->engine.model)
        return FAIL(error, STATUS_INVALID, "both '%.200s' and --model name a model; give only one",
                    operand);
    if (operand)
        options->engine.model = operand;
    return STATUS_OK;
}

void options_free(Options *options) {
    free(options->served_model_names.items);
    free(options->stop.items);
}
