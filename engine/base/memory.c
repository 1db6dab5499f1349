#include "engine/base/memory.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/log.h"
#include "engine/base/sizes.h"

enum {
    FIRST_BLOCK_BYTES = 1 << 10, // each choice of a request has a few arenas, mostly empty
    ARENA_BLOCK_BYTES = 64 << 10,
};

typedef struct ArenaBlock {
    struct ArenaBlock *older;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
} ArenaBlock;

static _Noreturn void out_of_memory(void) {
    log_error("out of memory; free some, or raise this process's limit");
    _Exit(EXIT_FAILURE);
}

static size_t bytes_of(size_t count, size_t size) {
    size_t bytes;
    if (!checked_multiply(count, size, &bytes) || bytes > PTRDIFF_MAX)
        out_of_memory();
    return MAX(bytes, 1);
}

void *mem_alloc(size_t count, size_t size) {
    void *block = calloc(1, bytes_of(count, size));
    if (!block)
        out_of_memory();
    return block;
}

void *mem_alloc_aligned(size_t count, size_t size) {
    const size_t bytes = ROUND_UP(bytes_of(count, size), CACHE_LINE);
    void *block = aligned_alloc(CACHE_LINE, bytes);
    if (!block)
        out_of_memory();
    return memset(block, 0, bytes);
}

void *mem_resize(void *block, size_t count, size_t size) {
    void *resized = realloc(block, bytes_of(count, size));
    if (!resized)
        out_of_memory();
    return resized;
}

void *mem_copy(const void *items, size_t count, size_t size) {
    void *copy = mem_resize(NULL, count, size);
    if (count > 0)
        memcpy(copy, items, count * size);
    return copy;
}

char *mem_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0)
        out_of_memory();
    return text;
}

void mem_free_at(void *pointer_to_block) {
    void *block;
    memcpy(&block, pointer_to_block, sizeof block);
    free(block);
}

void *mem_grow(void *items, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity)
        return items;
    *capacity = MAX(MAX(needed, 8), 2 * *capacity);
    return mem_resize(items, *capacity, size);
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    const size_t bytes = ROUND_UP(bytes_of(count, size), alignof(max_align_t));
    ArenaBlock *block = arena->newest;
    if (!block || block->capacity - block->used < bytes) {
        const size_t capacity =
            MAX(bytes, MIN(FIRST_BLOCK_BYTES + arena->used_bytes, ARENA_BLOCK_BYTES));
        block = mem_alloc(1, sizeof *block + capacity);
        block->older = arena->newest;
        block->capacity = capacity;
        arena->newest = block;
    }
    block->used += bytes;
    arena->used_bytes += bytes;
    return block->bytes + block->used - bytes;
}

Str arena_copy(Arena *arena, Str text) {
    char *copy = arena_alloc(arena, text.size + 1, 1);
    if (text.size > 0)
        memcpy(copy, text.data, text.size);
    return (Str){copy, text.size};
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = arena_alloc(arena, size, 1);
    vsnprintf(text, size, format, again);
    va_end(again);
    va_end(arguments);
    return text;
}

void arena_free(Arena *arena) {
    for (ArenaBlock *block = arena->newest, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    *arena = (Arena){0};
}
