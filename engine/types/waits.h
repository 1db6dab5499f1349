// What has held a request up.
#pragma once

typedef enum {
    WAIT_SLOT,      // --max-num-seqs requests were running
    WAIT_KV,        // the KV cache had no room for it, or for one ahead of it
    WAIT_PREEMPTED, // it had begun, and was sent back to the queue
    WAIT_PREFIX,    // another request was computing the start of its prompt
    WAIT_DISK,      // its prefix was being read from the disk tier
    WAIT_PREFILL,   // steps were reading other requests' prompts
    WAIT_DECODE,    // it sat out steps of other requests' replies
    WAIT_IMAGES,    // the vision tower was at work, for any request
    WAIT_GRAMMAR,   // its grammar was being compiled, or a mask took longer than a step allows
    WAIT_CLIENT,    // its reader was behind
    WAIT_CAUSES,
} WaitCause;

typedef struct {
    double seconds[WAIT_CAUSES];
} Waits;
