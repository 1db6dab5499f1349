#include "numa/memory.h"

#include <assert.h>
#include <errno.h>
#include <numaif.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

// On each side of a region. Linux would otherwise merge neighbours, and report them as one.
static const size_t guard = 64 << 10;

void *region_take(Region *region, size_t count, size_t size) {
    const size_t offset = region->used;
    region->used += ROUND_UP(count * size, CACHE_LINE);
    assert(!region->base || region->used <= region->size);
    return region->base ? region->base + offset : NULL;
}

static bool bind_to_node(void *start, size_t size, Home home, unsigned flags) {
    enum {
        WORD_BITS = 8 * sizeof(unsigned long),
        MASK_BITS = 1024, // Linux's most
    };
    if (home.node < 0 || home.node >= MASK_BITS)
        return false;
    unsigned long mask[MASK_BITS / WORD_BITS] = {0};
    mask[home.node / WORD_BITS] = 1UL << home.node % WORD_BITS;
    const int mode = home.strict ? MPOL_BIND : MPOL_PREFERRED;
    return mbind(start, size, mode, mask, MASK_BITS + 1, flags) == 0;
}

void memory_bind(char *start, size_t size, Home home) {
    bind_to_node(start, size, home, 0);
}

void memory_allow_huge_pages(char *start, size_t size, bool allowed) {
    madvise(start, size, allowed ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

bool memory_can_bind(int node) {
    void *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const bool can = page != MAP_FAILED && bind_to_node(page, 1, (Home){.node = node}, 0);
    munmap(page, 1);
    return can;
}

Status region_map(Region *region, Home home, const char *purpose, Error *error) {
    assert(!region->base);
    const size_t size = ROUND_UP(MAX(region->used, 1), HUGE_PAGE);
    const size_t padded = size + HUGE_PAGE + 2 * guard;
    char *mapping = mmap(NULL, padded, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return FAIL(error, STATUS_NO_MEMORY,
                    "cannot map %.2f GiB of memory for %s (%s); raise the process's memory limit, "
                    "or use a smaller model or --max-model-len",
                    gibibytes(size), purpose, strerror(errno));

    const size_t lead = -(uintptr_t)(mapping + guard) % HUGE_PAGE;
    char *base = mapping + lead + guard;
    if (lead > 0)
        munmap(mapping, lead);
    munmap(base + size + guard, HUGE_PAGE - lead);
    mprotect(base - guard, guard, PROT_NONE);
    mprotect(base + size, guard, PROT_NONE);

    // Both may fail, and cost only speed: then pages are small, or are placed by first touch.
    memory_allow_huge_pages(base, size, home.huge_pages);
    memory_bind(base, size, home);
    *region = (Region){.base = base, .size = size};
    return STATUS_OK;
}

void region_unmap(Region *region) {
    if (region->base)
        munmap(region->base - guard, region->size + 2 * guard);
    *region = (Region){0};
}

void memory_discard(char *start, size_t size) {
    const size_t page = sysconf(_SC_PAGESIZE), lead = -(uintptr_t)start % page;
    if (size >= lead + page)
        madvise(start + lead, (size - lead) / page * page, MADV_DONTNEED);
}

void memory_renew(char *start, Home home) {
    if (mmap(start, HUGE_PAGE, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
        memory_discard(start, HUGE_PAGE);
    memory_allow_huge_pages(start, HUGE_PAGE, false);
    memory_bind(start, HUGE_PAGE, home);
}

// A write that changes nothing, whoever else writes the byte.
__attribute__((no_sanitize("thread"))) static void touch(void *byte) {
    __atomic_fetch_or((volatile char *)byte, 0, __ATOMIC_RELAXED);
}

// A fault under MPOL_BIND would reclaim on the node too, but kills when that fails. Migration gives
// up instead.
void memory_populate(char *start, size_t size, Home home) {
    assert(!home.strict);
    const size_t page = sysconf(_SC_PAGESIZE), lead = (uintptr_t)start % page;
    start -= lead;
    size += lead;
    // Where a huge page cannot move, Linux splits it and drops its zeros. Small pages then follow.
    for (int attempt = 0; attempt < 2; attempt++) {
        for (size_t at = 0; at < size; at += page)
            touch(start + at);
        if (home.node == ANY_NODE || bind_to_node(start, size, home, MPOL_MF_STRICT))
            return;
        bind_to_node(start, size, (Home){.node = home.node, .strict = true}, MPOL_MF_MOVE);
        memory_bind(start, size, home);
    }
}

bool memory_can_collapse(void) {
    return madvise(NULL, 0, MADV_COLLAPSE) == 0;
}

void memory_collapse(char *start, size_t size) {
    memory_allow_huge_pages(start, size, false);
    for (size_t at = 0; at < size; at += HUGE_PAGE)
        touch(start + at);
    memory_allow_huge_pages(start, size, true);
    madvise(start, size, MADV_COLLAPSE);
}

void memory_split(char *start) {
    madvise(start, 1, MADV_COLD); // for which Linux must treat one small page apart from the rest
}

// numa_maps has a line "ADDRESS POLICY ... N0=PAGES N1=PAGES ..." for each mapping. Unlike
// move_pages, it needs no permission.
void memory_list_nodes(NodeBytesReader *read, void *context) {
    FILE *maps = fopen("/proc/self/numa_maps", "re");
    if (!maps)
        return;
    char buffer[128]; // Linux holds the process's mmap lock until it has filled this
    setvbuf(maps, buffer, _IOFBF, sizeof buffer);
    const size_t page = sysconf(_SC_PAGESIZE);
    AUTO_FREE char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, maps) > 0;) {
        const uintptr_t mapping = strtoull(line, NULL, 16);
        for (char *at = line; (at = strstr(at, " N"));) {
            const int node = (int)strtol(at + 2, &at, 10);
            if (*at == '=')
                read(context, mapping, node, strtoull(at + 1, NULL, 10) * page);
        }
    }
    fclose(maps);
}
