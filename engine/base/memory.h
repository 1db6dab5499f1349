// Heap allocation for objects whose size has already been bounded. These never return NULL: they
// end the process with a message. Weights and caches, which may really not fit, use numa/memory.h.
#pragma once

#include <stddef.h>

#include "engine/base/str.h"

// Zeroed. Release with free().
void *mem_alloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *mem_alloc_aligned(size_t count, size_t size) __attribute__((returns_nonnull)); // to 64
void *mem_resize(void *block, size_t count, size_t size) __attribute__((returns_nonnull));
void *mem_copy(const void *items, size_t count, size_t size) __attribute__((returns_nonnull));
char *mem_format(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));

// AUTO, for a pointer that free() releases.
#define AUTO_FREE AUTO(mem_free_at)
void mem_free_at(void *pointer_to_block);

// Grows an array, by doubling, until it has room for `needed` items.
void *mem_grow(void *items, size_t *capacity, size_t needed, size_t size)
    __attribute__((returns_nonnull));

// Appends one item to such an array. The item must not depend on `count`.
#define ARRAY_PUSH(items, count, capacity, ...)                                                    \
    ((items) = mem_grow(items, &(capacity), (count) + 1, sizeof(__typeof__(*(items)))),            \
     (items)[(count)++] = (__VA_ARGS__))

// Many small objects with one lifetime. A zeroed Arena is empty and ready.
typedef struct {
    struct ArenaBlock *newest;
    size_t used_bytes; // lets a caller bound what outside input makes it allocate
} Arena;

// Zeroed, and aligned for any type.
void *arena_alloc(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
Str arena_copy(Arena *arena, Str text); // followed by a NUL
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
void arena_free(Arena *arena);
