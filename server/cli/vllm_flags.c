// The flags of `vllm serve` that Tessera does not act on. Where leaving one unheeded changes at
// most the speed or the log, it is accepted, and the log says so. Any other is refused.
#include "server/cli/options.h"

#define IGNORED(flag_name, value_name, ...)                                                        \
    { .name = (flag_name), .value = (value_name), .type = FLAG_IGNORED, .help = __VA_ARGS__ }
#define REFUSED(flag_name, ...)                                                                    \
    { .name = (flag_name), .value = "", .type = FLAG_REFUSED, .help = __VA_ARGS__ }

static const char for_gpus[] = "it is for GPUs";
static const char one_process[] = "Tessera is one process, which divides the model by itself";
static const char scheduler[] = "the scheduler has no such setting";
static const char prefix_cache[] = "the prefix cache has no such setting";
static const char encoder[] = "the image encoder has no such setting";
static const char always[] = "that is always on";
static const char as_usual[] = "that is how it works anyway";

static const Flag ignored[] = {
    IGNORED("--enforce-eager", "", for_gpus),
    IGNORED("--max-cudagraph-capture-size", "N", for_gpus),
    IGNORED("--cudagraph-capture-sizes", "N...", for_gpus),
    IGNORED("--cuda-graph-sizes", "N...", for_gpus),
    IGNORED("--max-seq-len-to-capture", "N", for_gpus),
    IGNORED("--compilation-config", "JSON", for_gpus, .alias = "-cc"),
    IGNORED("--optimization-level", "N", for_gpus, .alias = "-O"),
    IGNORED("-O0", "", for_gpus),
    IGNORED("-O1", "", for_gpus),
    IGNORED("-O2", "", for_gpus),
    IGNORED("-O3", "", for_gpus),
    IGNORED("--attention-backend", "NAME", for_gpus),
    IGNORED("--attention-config", "JSON", for_gpus),
    IGNORED("--mm-encoder-attn-backend", "NAME", for_gpus),
    IGNORED("--gdn-prefill-backend", "NAME", for_gpus),
    IGNORED("--moe-backend", "NAME", for_gpus),
    IGNORED("--all2all-backend", "NAME", for_gpus),
    IGNORED("--kernel-config", "JSON", for_gpus),
    IGNORED("--enable-flashinfer-autotune", "", for_gpus),
    IGNORED("--disable-cascade-attn", "", for_gpus),
    IGNORED("--disable-custom-all-reduce", "", for_gpus),
    IGNORED("--cpu-offload-gb", "N", for_gpus),
    IGNORED("--swap-space", "N", for_gpus),
    IGNORED("--num-gpu-blocks-override", "N", for_gpus),
    IGNORED("--enable-sleep-mode", "", for_gpus),
    IGNORED("--calculate-kv-scales", "", for_gpus),

    IGNORED("--distributed-executor-backend", "NAME", one_process),
    IGNORED("--pipeline-parallel-size", "N", one_process, .alias = "-pp"),
    IGNORED("--enable-expert-parallel", "", one_process, .alias = "-ep"),
    IGNORED("--enable-eplb", "", one_process),
    IGNORED("--api-server-count", "N", one_process, .alias = "-asc"),
    IGNORED("--max-parallel-loading-workers", "N", one_process),
    IGNORED("--disable-frontend-multiprocessing", "", one_process),

    IGNORED("--block-size", "N", scheduler),
    IGNORED("--mamba-block-size", "N", scheduler),
    IGNORED("--async-scheduling", "", scheduler),
    IGNORED("--num-scheduler-steps", "N", scheduler),
    IGNORED("--max-num-partial-prefills", "N", scheduler),
    IGNORED("--max-long-partial-prefills", "N", scheduler),
    IGNORED("--preemption-mode", "MODE", scheduler),
    IGNORED("--performance-mode", "MODE", scheduler),
    IGNORED("--stream-interval", "N", scheduler),
    IGNORED("--disable-hybrid-kv-cache-manager", "", scheduler),

    IGNORED("--prefix-caching-hash-algo", "NAME", prefix_cache),
    IGNORED("--mamba-cache-mode", "MODE", prefix_cache),

    IGNORED("--mm-processor-cache-type", "TYPE", encoder),
    IGNORED("--mm-encoder-tp-mode", "MODE", encoder),
    IGNORED("--skip-mm-profiling", "", encoder),
    IGNORED("--allowed-local-media-path", "PATH",
            "no request may read a file; send it in a data: URL"),

    IGNORED("--disable-log-requests", "", as_usual),

    IGNORED("--enable-chunked-prefill", "", always),
    IGNORED("--enable-prompt-tokens-details", "", always),
    IGNORED("--enable-request-id-headers", "", always),
    IGNORED("--enable-server-load-tracking", "", always),
    IGNORED("--enable-tokenizer-info-endpoint", "", always),
    IGNORED("--disable-fastapi-docs", "", always),

    IGNORED("--device", "DEVICE", "the model runs on the CPU"),
    IGNORED("--trust-remote-code", "", "a checkpoint's code is never run"),
    IGNORED("--mamba-cache-dtype", "TYPE", "the recurrent state stays FP32"),
    IGNORED("--mamba-ssm-cache-dtype", "TYPE", "the recurrent state stays FP32"),
    IGNORED("--max-num-queued-tokens", "N", "the queue is bounded in requests and in time"),
    IGNORED("--guided-decoding-backend", "NAME", "there is one backend"),
    IGNORED("--safetensors-load-strategy", "NAME", "there is one way to load"),
    IGNORED("--model-loader-extra-config", "JSON", "there is one way to load"),
    IGNORED("--logprobs-mode", "MODE", as_usual, .choices = CHOICES(CHOICE("raw_logprobs", 0))),
    IGNORED("--tokenizer-mode", "MODE", as_usual,
            .choices = CHOICES(CHOICE("auto", 0), CHOICE("hf", 0), CHOICE("slow", 0))),
    IGNORED("--runner", "NAME", as_usual,
            .choices = CHOICES(CHOICE("auto", 0), CHOICE("generate", 0))),
    IGNORED("--task", "NAME", as_usual,
            .choices = CHOICES(CHOICE("auto", 0), CHOICE("generate", 0))),
    IGNORED("--model-impl", "NAME", as_usual,
            .choices = CHOICES(CHOICE("auto", 0), CHOICE("vllm", 0), CHOICE("transformers", 0))),
    IGNORED("--response-role", "ROLE", as_usual, .choices = CHOICES(CHOICE("assistant", 0))),
};

static const char use_a_proxy[] = "put a proxy in front for TLS";
static const char no_python[] = "leave it out, as Tessera runs no Python";
static const char merge_lora[] = "merge the adapter into the weights";
static const char own_tokenizer[] = "put the tokenizer's files beside the weights";
static const char override_rope[] = "set rope_parameters with --hf-overrides";
static const char one_machine[] = "run a whole server on each machine";

static const Flag refused[] = {
    REFUSED("--ssl-keyfile", use_a_proxy),
    REFUSED("--ssl-certfile", use_a_proxy),
    REFUSED("--ssl-ca-certs", use_a_proxy),
    REFUSED("--ssl-cert-reqs", use_a_proxy),
    REFUSED("--ssl-ciphers", use_a_proxy),
    REFUSED("--enable-ssl-refresh", use_a_proxy),
    REFUSED("--uds", "listen on --host 127.0.0.1 instead"),
    REFUSED("--middleware", no_python),
    REFUSED("--tool-parser-plugin", no_python),
    REFUSED("--reasoning-parser-plugin", no_python),
    REFUSED("--logits-processors", no_python),
    REFUSED("--enable-lora", merge_lora),
    REFUSED("--lora-modules", merge_lora),
    REFUSED("--tokenizer", own_tokenizer),
    REFUSED("--tokenizer-revision", own_tokenizer),
    REFUSED("--skip-tokenizer-init", own_tokenizer),
    REFUSED("--rope-scaling", override_rope),
    REFUSED("--rope-theta", override_rope),
    REFUSED("--trust-request-chat-template", "give the template with --chat-template"),
    REFUSED("--kv-transfer-config", one_machine),
    REFUSED("--headless", one_machine),
    REFUSED("--nnodes", one_machine),
};

const FlagGroup ignored_flags = {"Flags of vLLM that are accepted, and have no effect", ignored,
                                 COUNT_OF(ignored)};
const FlagGroup refused_flags = {"Flags of vLLM that are refused", refused, COUNT_OF(refused)};
