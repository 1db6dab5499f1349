// The largest geometry that a model may have, and the longest draft.
#pragma once

enum {
    MAX_LAYERS = 256,
    MAX_HEAD_SIZE = 256,
    MAX_EXPERTS = 1024,
    MAX_ACTIVE_EXPERTS = 32,
    MAX_CONV_TAPS = 8,
    MAX_DRAFTS = 32,       // of one request in a step
    MAX_STEP_DRAFTS = 128, // and of all
};
