#include "numa/memory.h"

#include <assert.h>
#include <errno.h>
#include <numaif.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/sizes.h"

static const size_t huge_page = 2 << 20;

// On each side of a region. Linux would otherwise merge neighbours, and report them as one.
static const size_t guard = 64 << 10;

void *region_take(Region *region, size_t count, size_t size) {
    const size_t offset = region->used;
    region->used += ROUND_UP(count * size, CACHE_LINE);
    assert(!region->base || region->used <= region->size);
    return region->base ? region->base + offset : NULL;
}

static bool bind_to_node(void *start, size_t size, Home home) {
    enum {
        WORD_BITS = 8 * sizeof(unsigned long),
        MASK_BITS = 1024, // Linux's most
    };
    if (home.node < 0 || home.node >= MASK_BITS)
        return false;
    unsigned long mask[MASK_BITS / WORD_BITS] = {0};
    mask[home.node / WORD_BITS] = 1UL << home.node % WORD_BITS;
    return mbind(start, size, home.strict ? MPOL_BIND : MPOL_PREFERRED, mask, MASK_BITS + 1, 0) ==
           0;
}

bool memory_can_bind(int node) {
    void *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const bool can = page != MAP_FAILED && bind_to_node(page, 1, (Home){.node = node});
    munmap(page, 1);
    return can;
}

Status region_map(Region *region, Home home, const char *purpose, Error *error) {
    assert(!region->base);
    const size_t size = ROUND_UP(MAX(region->used, 1), huge_page);
    const size_t padded = size + huge_page + 2 * guard;
    char *mapping = mmap(NULL, padded, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return FAIL(error, STATUS_NO_MEMORY,
                    "cannot map %.2f GiB of memory for %s (%s); raise the process's memory limit, "
                    "or use a smaller model or --max-model-len",
                    gibibytes(size), purpose, strerror(errno));

    const size_t lead = -(uintptr_t)(mapping + guard) % huge_page;
    char *base = mapping + lead + guard;
    if (lead > 0)
        munmap(mapping, lead);
    munmap(base + size + guard, huge_page - lead);
    mprotect(base - guard, guard, PROT_NONE);
    mprotect(base + size, guard, PROT_NONE);

    // Both may fail, and cost only speed: then pages are small, or are placed by first touch.
    madvise(base, size, home.huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    bind_to_node(base, size, home);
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

// numa_maps has a line "ADDRESS POLICY ... N0=PAGES N1=PAGES ..." for each mapping. Unlike
// move_pages, it needs no permission.
void regions_count_pages(const Region *regions, const int *nodes, int region_count,
                         PageCount *count) {
    FILE *maps = fopen("/proc/self/numa_maps", "re");
    if (!maps)
        return;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, maps) > 0;) {
        const uintptr_t address = strtoull(line, NULL, 16);
        for (int i = 0; i < region_count; i++) {
            if (!regions[i].base || address - (uintptr_t)regions[i].base >= regions[i].size)
                continue;
            for (char *at = line; (at = strstr(at, " N"));) {
                const long node = strtol(at + 2, &at, 10);
                const size_t pages = *at == '=' ? strtoull(at + 1, NULL, 10) : 0;
                count->total += pages;
                count->local += node == nodes[i] ? pages : 0;
            }
        }
    }
    free(line);
    fclose(maps);
}
