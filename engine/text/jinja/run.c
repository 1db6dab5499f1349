#include "engine/text/jinja/run.h"

#include <stdarg.h>
#include <string.h>

#include "engine/base/account.h"
#include "engine/base/sizes.h"

enum {
    MAX_MEMORY = 512 << 20, // also keeps every size and count within 32 bits
    MAX_STEPS = 50 * 1000 * 1000,
    MAX_DEPTH = 500,
    BYTES_PER_STEP = 8,
};

Status run_protected(Run *run, void (*body)(Run *run, void *context), void *context) {
    if (setjmp(run->exit) == 0)
        body(run, context);
    return run->status;
}

void run_free(Run *run) {
    arena_free(&run->arena);
    buffer_free(&run->scratch);
    json_free(&run->json);
    mem_release(run->claimed);
}

static _Noreturn void leave_with(Run *run, Status status) {
    if (run->line > 0 && !run->raised)
        error_prefix(&run->error, "line %d", run->line);
    run->status = status;
    longjmp(run->exit, 1);
}

void run_fail(Run *run, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&run->error, format, arguments);
    va_end(arguments);
    leave_with(run, STATUS_INVALID);
}

void run_refuse(Run *run, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&run->error, format, arguments);
    va_end(arguments);
    error_set(&run->error, "%s is not supported", run->error.message);
    leave_with(run, STATUS_UNSUPPORTED);
}

void run_raise(Run *run, Str message) {
    error_set(&run->error, "%.*s", STR_ARG(message));
    run->raised = true;
    leave_with(run, STATUS_INVALID);
}

void *run_alloc(Run *run, size_t count, size_t size) {
    size_t bytes;
    if (!checked_multiply(count, size, &bytes) || bytes > MAX_MEMORY ||
        run->arena.used_bytes + bytes > MAX_MEMORY)
        run_fail(run, "needs more than %d MiB of memory", MAX_MEMORY >> 20);
    const size_t taken = ROUND_UP(bytes + bytes / 8, 16); // with the arena's gaps
    const Status status = mem_claim(taken, &run->error);
    if (status != STATUS_OK)
        leave_with(run, status);
    run->claimed += taken;
    return arena_alloc(&run->arena, count, size);
}

void *run_grow(Run *run, void *items, size_t count, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity)
        return items;
    *capacity = needed + needed / 2 + 2;
    void *grown = run_alloc(run, *capacity, size);
    return items ? memcpy(grown, items, count * size) : grown;
}

void run_spend(Run *run, size_t steps) {
    run->steps += steps;
    if (run->steps > MAX_STEPS)
        run_fail(run, "takes more than %d steps", MAX_STEPS);
}

void run_spend_bytes(Run *run, size_t bytes) {
    run_spend(run, 1 + bytes / BYTES_PER_STEP);
}

void run_enter(Run *run) {
    run_spend(run, 1);
    if (++run->depth > MAX_DEPTH)
        run_fail(run, "nests more than %d levels deep", MAX_DEPTH);
}

void run_leave(Run *run) {
    run->depth--;
}

Buffer *run_scratch(Run *run) {
    buffer_truncate(&run->scratch, 0);
    return &run->scratch;
}
