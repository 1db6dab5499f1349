#include "engine/cache/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/cache/disk_index.h"

enum {
    MAX_FILES = 1 << 18
};

static const size_t default_capacity = (size_t)32 << 30;

struct Disk {
    int folder;
    uint64_t identity[2];
    size_t token_bytes, state_bytes;

    pthread_mutex_t saving; // one text is written at a time, so the capacity holds
    bool is_failing;        // the log has said so

    pthread_mutex_t lock; // over what follows; it is never held across a system call
    DiskIndex index;
    DiskStats stats;
    int64_t last_stamp;
};

// The files that make up one prefix, in order.
typedef struct {
    FileId *ids;
    int count;
} Chain;

static Chain chain_blocks(const Disk *disk, Prefix prefix) {
    Chain chain = {mem_alloc(prefix.count / BLOCK_TOKENS + 1, sizeof *chain.ids), 0};
    Digest parent = file_root_key(disk->identity, prefix.salt);
    for (int end = BLOCK_TOKENS; end <= prefix.count; end += BLOCK_TOKENS) {
        chain.ids[chain.count] = file_id(parent, prefix.ids, end, false);
        parent = chain.ids[chain.count++].key;
    }
    chain.ids[chain.count] = file_id(parent, prefix.ids, prefix.count, true);
    return chain;
}

// The same, and the point at the end, unless that would be empty.
static Chain chain_of(const Disk *disk, Prefix prefix) {
    Chain chain = chain_blocks(disk, prefix);
    chain.count += disk->state_bytes > 0 || prefix.count % BLOCK_TOKENS > 0;
    return chain;
}

// With no bytes yet.
static FileImage image_of(const Disk *disk, FileId id) {
    return (FileImage){id, disk->token_bytes, id.is_point ? disk->state_bytes : 0, NULL};
}

static void delete_file(Disk *disk, FileId id) {
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    unlinkat(disk->folder, name, 0);
    pthread_mutex_lock(&disk->lock);
    index_remove(&disk->index, id);
    pthread_mutex_unlock(&disk->lock);
}

// Deletes files that were last used before `stamp`, until `bytes` more fit.
static bool make_room(Disk *disk, size_t bytes, int64_t stamp) {
    for (;;) {
        pthread_mutex_lock(&disk->lock);
        const bool fits =
            disk->index.bytes + bytes <= disk->stats.capacity && disk->index.count < MAX_FILES;
        const DiskEntry *oldest = fits ? NULL : index_oldest(&disk->index);
        const DiskEntry victim = oldest ? *oldest : (DiskEntry){.last_used = stamp};
        pthread_mutex_unlock(&disk->lock);
        if (victim.last_used >= stamp)
            return fits;
        delete_file(disk, victim.id);
    }
}

static int64_t new_stamp(Disk *disk) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    pthread_mutex_lock(&disk->lock);
    const int64_t stamp =
        MAX(disk->last_stamp + 1, (int64_t)now.tv_sec * NANOSECONDS + now.tv_nsec);
    disk->last_stamp = stamp;
    pthread_mutex_unlock(&disk->lock);
    return stamp;
}

// False if there is no such file.
static bool mark_used(Disk *disk, FileId id, int64_t stamp) {
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    const struct timespec when = {stamp / NANOSECONDS, stamp % NANOSECONDS};
    const bool is_gone =
        utimensat(disk->folder, name, (struct timespec[]){when, when}, AT_SYMLINK_NOFOLLOW) != 0 &&
        errno == ENOENT;
    pthread_mutex_lock(&disk->lock);
    if (is_gone)
        index_remove(&disk->index, id);
    DiskEntry *entry = index_find(&disk->index, id);
    if (entry)
        entry->last_used = MAX(entry->last_used, stamp);
    pthread_mutex_unlock(&disk->lock);
    return entry != NULL;
}

// Opening

static int make_folders(const char *folder) {
    AUTO_FREE char *path = mem_format("%s/", folder);
    int failure = 0;
    for (char *slash = path; !failure && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        failure = mkdir(path, S_IRWXU) == 0 || errno == EEXIST ? 0 : errno;
    }
    return failure;
}

static int open_folder(Disk *disk, const char *folder) {
    const int failure = make_folders(folder);
    disk->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (disk->folder < 0)
        return failure ? failure : errno;
    if (faccessat(disk->folder, ".", W_OK | X_OK, 0) != 0)
        return errno;
    return index_read(&disk->index, disk->folder);
}

// It leaves half of the space that it could have to others.
static size_t choose_capacity(const Disk *disk) {
    struct statvfs volume;
    if (fstatvfs(disk->folder, &volume) != 0)
        return default_capacity;
    return MIN(default_capacity, (disk->index.bytes + volume.f_bavail * volume.f_frsize) / 2);
}

static void announce(const Disk *disk, const char *folder, size_t files_found) {
    char *path = realpath(folder, NULL);
    log_info("prefix cache on disk: %s has %zu files, %.1f MiB of at most %.1f MiB",
             path ? path : folder, disk->index.count, (double)disk->index.bytes * 0x1p-20,
             (double)disk->stats.capacity * 0x1p-20);
    free(path);
    if (files_found > disk->index.count)
        log_info("prefix cache on disk: deleted the %zu oldest files, to keep to that limit",
                 files_found - disk->index.count);
}

Status disk_open(const char *folder, size_t capacity, Disk **disk, Error *error) {
    Disk *d = *disk = mem_alloc(1, sizeof *d);
    *d = (Disk){.saving = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};
    const int failure = open_folder(d, folder);
    if (failure) {
        disk_close(disk);
        return FAIL(
            error, STATUS_IO,
            "cannot use --prefix-cache-dir '%.300s' (%s); name a folder that you may write to",
            folder, strerror(failure));
    }
    d->stats.capacity = capacity > 0 ? capacity : choose_capacity(d);
    const size_t found = d->index.count;
    make_room(d, 0, INT64_MAX);
    announce(d, folder, found);
    return STATUS_OK;
}

void disk_close(Disk **disk) {
    if (!*disk)
        return;
    if ((*disk)->folder >= 0)
        close((*disk)->folder);
    pthread_mutex_destroy(&(*disk)->saving);
    pthread_mutex_destroy(&(*disk)->lock);
    free((*disk)->index.entries);
    free(*disk);
    *disk = NULL;
}

void disk_set_model(Disk *disk, const uint64_t identity[2], size_t token_bytes,
                    size_t state_bytes) {
    memcpy(disk->identity, identity, sizeof disk->identity);
    disk->token_bytes = token_bytes;
    disk->state_bytes = state_bytes;
}

DiskStats disk_stats(Disk *disk) {
    pthread_mutex_lock(&disk->lock);
    DiskStats stats = disk->stats;
    stats.bytes = disk->index.bytes;
    pthread_mutex_unlock(&disk->lock);
    return stats;
}

// Reading

// The furthest point of the prefix among those that follow its first `blocks` blocks, or 0.
static int find_point(const DiskIndex *index, Prefix prefix, Digest parent, int blocks) {
    bool is_end[BLOCK_TOKENS] = {0};
    for (size_t i = index_first_child(index, parent);
         i < index->count && digest_equal(index->entries[i].id.parent, parent); i++)
        is_end[index->entries[i].id.end % BLOCK_TOKENS] |= index->entries[i].id.is_point;
    const int begin = blocks * BLOCK_TOKENS;
    for (int end = MIN(prefix.count, begin + BLOCK_TOKENS - 1); end >= begin; end--)
        if (is_end[end - begin] && index_find(index, file_id(parent, prefix.ids, end, true)))
            return end;
    return 0;
}

int disk_find(Disk *disk, Prefix prefix) {
    const Chain chain = chain_blocks(disk, prefix);
    pthread_mutex_lock(&disk->lock);
    int blocks = 0, found = 0;
    while (blocks < chain.count && index_find(&disk->index, chain.ids[blocks]))
        blocks++;
    for (; blocks >= 0 && found == 0; blocks--) {
        found = find_point(&disk->index, prefix, chain.ids[blocks].parent, blocks);
        if (disk->state_bytes == 0)
            found = MAX(found, blocks * BLOCK_TOKENS);
    }
    pthread_mutex_unlock(&disk->lock);
    free(chain.ids);
    return found;
}

// A file that has been evicted or deleted since the request found it is only a miss.
static void note_unreadable(Disk *disk, FileId id) {
    pthread_mutex_lock(&disk->lock);
    const bool is_listed = index_find(&disk->index, id) != NULL;
    disk->stats.failed_reads += is_listed;
    pthread_mutex_unlock(&disk->lock);
    if (!is_listed)
        return;
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    log_warning("the prefix cache's file %s is damaged, so it is computed again", name);
    delete_file(disk, id);
}

static bool load_file(Disk *disk, FileId id, const Token *text, int from, DiskPort port) {
    FileImage image = image_of(disk, id);
    image.bytes = mem_alloc(file_size(&image), 1);
    const bool is_good = file_load(disk->folder, &image, text);
    if (is_good) {
        const Range span = file_span(id);
        const int skipped = MAX(0, from - span.begin);
        port.kv(port.context, (Range){span.begin + skipped, span.end},
                file_rows(&image) + skipped * disk->token_bytes);
        if (image.state_bytes > 0)
            port.state(port.context, file_state(&image));
    } else {
        note_unreadable(disk, id);
    }
    free(image.bytes);
    return is_good;
}

bool disk_load(Disk *disk, Prefix prefix, int from, DiskPort port) {
    const Chain chain = chain_of(disk, prefix);
    const int64_t stamp = new_stamp(disk);
    for (int i = 0; i < chain.count; i++)
        mark_used(disk, chain.ids[i], stamp);
    bool is_good = true;
    for (int i = from / BLOCK_TOKENS; i < chain.count && is_good; i++)
        is_good = load_file(disk, chain.ids[i], prefix.ids, from, port);
    free(chain.ids);
    return is_good;
}

// Writing

static bool save_file(Disk *disk, FileId id, const Token *text, int64_t stamp, DiskPort port) {
    FileImage image = image_of(disk, id);
    if (!make_room(disk, file_size(&image), stamp))
        return false;
    image.bytes = mem_alloc(file_size(&image), 1);
    port.kv(port.context, file_span(id), file_rows(&image));
    if (image.state_bytes > 0)
        port.state(port.context, file_state(&image));
    const int failure = file_write(disk->folder, &image, text);
    free(image.bytes);

    if (failure && !disk->is_failing)
        log_warning("cannot write to --prefix-cache-dir (%s); requests go on without it",
                    strerror(failure));
    disk->is_failing = failure != 0;
    pthread_mutex_lock(&disk->lock);
    if (failure)
        disk->stats.failed_writes++;
    else
        index_add(&disk->index, (DiskEntry){id, file_size(&image), stamp});
    pthread_mutex_unlock(&disk->lock);
    return !failure && mark_used(disk, id, stamp);
}

// The list is emptied first, so that a reader takes a missing file for a miss and not for damage.
bool disk_clear(Disk *disk) {
    pthread_mutex_lock(&disk->saving);
    pthread_mutex_lock(&disk->lock);
    const DiskIndex listed = disk->index;
    disk->index = (DiskIndex){0};
    pthread_mutex_unlock(&disk->lock);

    int failure = 0;
    for (size_t i = 0; i < listed.count; i++) {
        char name[FILE_NAME_SIZE];
        file_name(listed.entries[i].id, name);
        if (unlinkat(disk->folder, name, 0) == 0 || errno == ENOENT)
            continue;
        failure = errno;
        pthread_mutex_lock(&disk->lock);
        index_add(&disk->index, listed.entries[i]);
        pthread_mutex_unlock(&disk->lock);
    }
    pthread_mutex_unlock(&disk->saving);
    free(listed.entries);
    if (failure)
        log_warning("cannot delete from --prefix-cache-dir (%s)", strerror(failure));
    return !failure;
}

static size_t chain_bytes(const Disk *disk, Chain chain) {
    size_t bytes = 0;
    for (int i = 0; i < chain.count; i++) {
        const FileImage image = image_of(disk, chain.ids[i]);
        bytes += file_size(&image);
    }
    return bytes;
}

void disk_save(Disk *disk, Prefix prefix, DiskPort port) {
    const Chain chain = chain_of(disk, prefix);
    if (chain_bytes(disk, chain) <= disk->stats.capacity) {
        pthread_mutex_lock(&disk->saving);
        // All that it has is marked first, or else making room might delete some of it.
        const int64_t stamp = new_stamp(disk);
        bool *is_saved = mem_alloc(chain.count, sizeof *is_saved);
        for (int i = 0; i < chain.count; i++)
            is_saved[i] = mark_used(disk, chain.ids[i], stamp);
        for (int i = 0; i < chain.count; i++)
            if (!is_saved[i] && !save_file(disk, chain.ids[i], prefix.ids, stamp, port))
                break;
        free(is_saved);
        pthread_mutex_unlock(&disk->saving);
    }
    free(chain.ids);
}
