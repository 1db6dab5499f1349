#include "numa/memory.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "engine/base/sizes.h"

static const size_t huge_page = 2 << 20;

void *region_take(Region *region, size_t count, size_t size) {
    const size_t offset = region->used;
    region->used += ROUND_UP(count * size, CACHE_LINE);
    assert(!region->base || region->used <= region->size);
    return region->base ? region->base + offset : NULL;
}

Status region_map(Region *region, const char *purpose, Error *error) {
    assert(!region->base);
    const size_t size = ROUND_UP(MAX(region->used, 1), huge_page);
    char *mapping = mmap(NULL, size + huge_page, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return FAIL(error, STATUS_NO_MEMORY,
                    "cannot map %.2f GiB of memory for %s (%s); raise the process's memory limit, "
                    "or use a smaller model or --max-model-len",
                    gibibytes(size), purpose, strerror(errno));

    const size_t lead = -(uintptr_t)mapping % huge_page;
    if (lead > 0)
        munmap(mapping, lead);
    munmap(mapping + lead + size, huge_page - lead);
    madvise(mapping + lead, size, MADV_HUGEPAGE); // only advice: small pages work too
    *region = (Region){.base = mapping + lead, .size = size};
    return STATUS_OK;
}

void region_unmap(Region *region) {
    if (region->base)
        munmap(region->base, region->size);
    *region = (Region){0};
}
