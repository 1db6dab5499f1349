// One parse or one rendering: its memory, its limits and its way out. Everything that a run makes
// lives in its arena, so an error can leave by longjmp from any depth and leak nothing.
#pragma once

#include <setjmp.h>

#include "engine/base/json.h"
#include "engine/base/memory.h"
#include "engine/base/str.h"

// A zeroed Run is ready.
typedef struct Run {
    Arena arena;
    size_t claimed; // for that, from the thread's account
    Buffer scratch; // for a few bytes, briefly
    Json *json;     // while it is being made into a value
    size_t steps;
    int depth;
    int line; // of the template, for errors
    int turn; // the message whose turn is being written, counted from 1, or 0

    jmp_buf exit;
    Status status;
    Error error;
    bool raised; // the error is the template's own text, from raise_exception
} Run;

// Calls `body`, and returns the status of the failure that ended it, if any.
Status run_protected(Run *run, void (*body)(Run *run, void *context), void *context);
void run_free(Run *run);

// These end the run. The first two give the line: STATUS_INVALID for a mistake, and
// STATUS_UNSUPPORTED for a construct, which the format names.
_Noreturn void run_fail(Run *run, const char *format, ...) PRINTF_LIKE(2, 3);
_Noreturn void run_refuse(Run *run, const char *format, ...) PRINTF_LIKE(2, 3);
_Noreturn void run_raise(Run *run, Str message);

// The rest fail at a limit. Memory is zeroed.
void *run_alloc(Run *run, size_t count, size_t size) __attribute__((returns_nonnull));

// As mem_grow, keeping `count` items. The old block stays valid.
void *run_grow(Run *run, void *items, size_t count, size_t *capacity, size_t needed, size_t size)
    __attribute__((returns_nonnull));

// All work is paid for, in steps or by the bytes that it reads, unless it allocates as it goes.
void run_spend(Run *run, size_t steps);
void run_spend_bytes(Run *run, size_t bytes);

// Around every recursive call.
void run_enter(Run *run);
void run_leave(Run *run);

// The scratch buffer, emptied.
Buffer *run_scratch(Run *run);
