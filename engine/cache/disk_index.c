#include "engine/cache/disk_index.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/search.h"

static int compare_entries(const void *a, const void *b) {
    const FileId *x = &((const DiskEntry *)a)->id, *y = &((const DiskEntry *)b)->id;
    const int order = memcmp(&x->parent, &y->parent, sizeof x->parent);
    return order != 0 ? order : memcmp(&x->key, &y->key, sizeof x->key);
}

static size_t first_at_least(const DiskIndex *index, FileId id) {
    return lower_bound(&(DiskEntry){.id = id}, index->entries, index->count, sizeof(DiskEntry),
                       compare_entries);
}

size_t index_first_child(const DiskIndex *index, Digest parent) {
    return first_at_least(index, (FileId){.parent = parent});
}

DiskEntry *index_find(const DiskIndex *index, FileId id) {
    for (size_t i = first_at_least(index, id);
         i < index->count && digest_equal(index->entries[i].id.key, id.key); i++) {
        const FileId found = index->entries[i].id;
        if (digest_equal(found.parent, id.parent) && found.end == id.end &&
            found.is_point == id.is_point)
            return &index->entries[i];
    }
    return NULL;
}

static void insert(DiskIndex *index, size_t at, DiskEntry entry) {
    index->entries = mem_grow(index->entries, &index->capacity, index->count + 1, sizeof entry);
    memmove(index->entries + at + 1, index->entries + at, (index->count++ - at) * sizeof entry);
    index->entries[at] = entry;
    index->bytes += entry.bytes;
}

void index_add(DiskIndex *index, DiskEntry entry) {
    insert(index, first_at_least(index, entry.id), entry);
}

void index_remove(DiskIndex *index, FileId id) {
    DiskEntry *entry = index_find(index, id);
    if (!entry)
        return;
    index->bytes -= entry->bytes;
    memmove(entry, entry + 1, (index->entries + --index->count - entry) * sizeof *entry);
}

static bool goes_before(const DiskEntry *a, const DiskEntry *b) {
    if (a->last_used != b->last_used)
        return a->last_used < b->last_used;
    return a->id.end != b->id.end ? a->id.end > b->id.end : a->id.is_point;
}

const DiskEntry *index_oldest(const DiskIndex *index) {
    const DiskEntry *oldest = NULL;
    for (size_t i = 0; i < index->count; i++)
        if (!oldest || goes_before(&index->entries[i], oldest))
            oldest = &index->entries[i];
    return oldest;
}

int index_read(DiskIndex *index, int folder) {
    struct dirent **items;
    const int count = scandirat(folder, ".", &items, NULL, NULL);
    if (count < 0)
        return errno;
    const time_t now = time(NULL);
    for (int i = 0; i < count; i++) {
        const char *name = items[i]->d_name;
        struct stat about;
        FileId id;
        const bool is_own = fstatat(folder, name, &about, AT_SYMLINK_NOFOLLOW) == 0 &&
                            S_ISREG(about.st_mode) && about.st_uid == geteuid();
        if (is_own && file_is_temporary(name)) {
            unlinkat(folder, name, 0);
        } else if (is_own && file_parse_name(name, &id)) {
            const int64_t seconds = MAX(0, MIN(about.st_mtim.tv_sec, now)); // clocks may be wrong
            insert(index, index->count,
                   (DiskEntry){id, about.st_size, seconds * NANOSECONDS + about.st_mtim.tv_nsec});
        }
        free(items[i]);
    }
    free(items);
    if (index->count > 0)
        qsort(index->entries, index->count, sizeof *index->entries, compare_entries);
    return 0;
}
