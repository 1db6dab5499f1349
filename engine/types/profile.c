#include "engine/types/profile.h"

const char *phase_name(Phase phase) {
    static const char *const names[PHASE_COUNT] = {
        [PHASE_EMBEDDING] = "embedding",
        [PHASE_MIXER_INPUT] = "mixer input",
        [PHASE_PACK] = "norm and pack",
        [PHASE_CONVOLUTION] = "convolution",
        [PHASE_MIXER_GATE] = "mixer gate",
        [PHASE_ROUTING] = "top-k and sort",
        [PHASE_DELTA_RULE] = "delta rule",
        [PHASE_KV_WRITE] = "RoPE and KV write",
        [PHASE_ATTENTION] = "attention",
        [PHASE_MIXER_OUTPUT] = "mixer output",
        [PHASE_ROUTER] = "router and shared expert",
        [PHASE_GATE_UP] = "gate and up",
        [PHASE_DOWN] = "down",
        [PHASE_EXCHANGE] = "exchange",
        [PHASE_PIPELINE] = "pipeline",
        [PHASE_OFFLOAD] = "offload",
        [PHASE_HEAD] = "head",
        [PHASE_SAMPLING] = "sampling",
    };
    return names[phase];
}
