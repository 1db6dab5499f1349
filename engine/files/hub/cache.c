#include "engine/files/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"

HubCache hub_cache_locate(const char *root, const char *repo) {
    const char *slash = strchr(repo, '/');
    AUTO_FREE char *name =
        slash ? mem_format("models--%.*s--%s", (int)(slash - repo), repo, slash + 1)
              : mem_format("models--%s", repo);
    return (HubCache){mem_format("%s/%s", root, name), mem_format("%s/.locks/%s", root, name)};
}

void hub_cache_free(HubCache *cache) {
    free(cache->folder);
    free(cache->locks);
}

char *hub_cache_ref(const HubCache *cache, const char *revision) {
    return mem_format("%s/refs/%s", cache->folder, revision);
}

char *hub_cache_snapshot(const HubCache *cache, const char *commit) {
    return mem_format("%s/snapshots/%s", cache->folder, commit);
}

// No branch or tag starts with a dot. Sidecars are looked for up to a folder in "snapshots".
char *hub_cache_preview(const HubCache *cache, const char *commit) {
    return mem_format("%s/.tessera/.headers/snapshots/%s", cache->folder, commit);
}

static char *snapshot_file(const HubCache *cache, const char *commit, const HubFile *file) {
    return mem_format("%s/snapshots/%s/%s", cache->folder, commit, file->path);
}

char *hub_cache_blob(const HubCache *cache, const HubFile *file) {
    return mem_format("%s/blobs/%s", cache->folder, file->etag);
}

char *hub_cache_partial_blob(const HubCache *cache, const HubFile *file) {
    return mem_format("%s/blobs/%s.incomplete", cache->folder, file->etag);
}

Status hub_cache_write_failed(const char *path, Error *error) {
    return FAIL(error, STATUS_IO,
                "cannot write %s: %s; make room or fix the permissions, or set HF_HUB_CACHE to "
                "another folder",
                path, strerror(errno));
}

static Status make_parents(const char *path, Error *error) {
    AUTO_FREE char *folder = mem_format("%s", path);
    return file_make_parents(folder) ? STATUS_OK : hub_cache_write_failed(folder, error);
}

bool hub_cache_read_commit(const char *path, char commit[static HUB_SHA1_DIGITS + 1]) {
    AUTO(buffer_free) Buffer text = {0};
    if (file_read(path, HUB_SHA1_DIGITS + 2, &text, &(Error){{0}}) == STATUS_OK)
        buffer_truncate(&text, strcspn(buffer_str(&text).data, "\r\n")); // written by hand
    const bool known = hub_is_hash(buffer_str(&text).data, HUB_SHA1_DIGITS);
    if (known)
        memcpy(commit, text.data, HUB_SHA1_DIGITS + 1);
    return known;
}

static bool holds_commit(const char *path, const char *commit) {
    char known[HUB_SHA1_DIGITS + 1];
    return hub_cache_read_commit(path, known) && strcmp(known, commit) == 0;
}

Status hub_cache_write(const HubCache *cache, const char *path, Str contents, Error *error) {
    // huggingface_hub calls a model's folder corrupted if it has none for snapshots.
    AUTO_FREE char *snapshots = hub_cache_snapshot(cache, "");
    TRY(make_parents(snapshots, error));
    TRY(make_parents(path, error));
    AUTO_FREE char *draft = mem_format("%s/.draft-XXXXXX", cache->folder);
    return file_replace(path, draft, contents) ? STATUS_OK : hub_cache_write_failed(path, error);
}

Status hub_cache_write_commit(const HubCache *cache, const char *path, const char *commit,
                              Error *error) {
    if (holds_commit(path, commit))
        return STATUS_OK; // so a cache that is up to date may be read-only
    return hub_cache_write(cache, path, str_from(commit), error);
}

bool hub_cache_has_ref_to(const HubCache *cache, const char *commit) {
    char *roots[] = {hub_cache_ref(cache, ""), NULL};
    FTS *tree = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    bool found = false;
    for (const FTSENT *entry; tree && !found && (entry = fts_read(tree));)
        found = entry->fts_info == FTS_F && holds_commit(entry->fts_path, commit);
    if (tree)
        fts_close(tree);
    free(*roots);
    return found;
}

bool hub_cache_knows_absent(const HubCache *cache, const char *commit, const char *path) {
    AUTO_FREE char *marker = mem_format("%s/.no_exist/%s/%s", cache->folder, commit, path);
    return file_exists(marker);
}

// Frees `path`. Gives UINT64_MAX if there is no such file.
static uint64_t size_of(char *path) {
    struct stat about;
    const bool found = stat(path, &about) == 0 && S_ISREG(about.st_mode);
    free(path);
    return found ? (uint64_t)about.st_size : UINT64_MAX;
}

bool hub_cache_has_file(const HubCache *cache, const char *commit, const HubFile *file) {
    return size_of(snapshot_file(cache, commit, file)) == file->size;
}

bool hub_cache_has_blob(const HubCache *cache, const HubFile *file) {
    return size_of(hub_cache_blob(cache, file)) == file->size;
}

uint64_t hub_cache_missing_bytes(const HubCache *cache, const HubFile *file) {
    if (hub_cache_has_blob(cache, file))
        return 0;
    const uint64_t have = size_of(hub_cache_partial_blob(cache, file));
    return have <= file->size ? file->size - have : file->size;
}

Status hub_cache_make_room(const HubCache *cache, uint64_t bytes, Error *error) {
    AUTO_FREE char *blobs = mem_format("%s/blobs/", cache->folder);
    TRY(make_parents(blobs, error));
    struct statvfs disk;
    // Some network file systems report no blocks at all.
    if (statvfs(blobs, &disk) == 0 && disk.f_blocks > 0) {
        const uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
        if (bytes > available)
            return FAIL(error, STATUS_IO,
                        "the download needs %.2f GiB, and %s has %.2f GiB free; make room, or "
                        "set HF_HUB_CACHE to a folder on a larger disk",
                        gibibytes(bytes), cache->folder, gibibytes(available));
    }
    return STATUS_OK;
}

static bool wait_for_lock(int descriptor, const char *name) {
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno != EWOULDBLOCK)
        return false;
    log_info("waiting for another process, which is downloading %s", name);
    return TEMP_FAILURE_RETRY(flock(descriptor, LOCK_EX)) == 0;
}

Status hub_cache_lock(const HubCache *cache, const HubFile *file, int *descriptor, Error *error) {
    AUTO_FREE char *path = mem_format("%s/%s.lock", cache->locks, file->etag);
    TRY(make_parents(path, error));
    for (;;) {
        *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
        if (*descriptor < 0)
            return hub_cache_write_failed(path, error);
        fchmod(*descriptor, 0664); // whatever the umask, for a cache that a group shares
        struct stat about;
        if (!wait_for_lock(*descriptor, file->path) || fstat(*descriptor, &about) != 0) {
            error_set(error, "cannot lock %s: %s; set HF_HUB_CACHE to a disk that supports flock",
                      path, strerror(errno));
            close(*descriptor);
            return STATUS_IO;
        }
        if (about.st_nlink > 0)
            return STATUS_OK;
        close(*descriptor); // its last holder deleted it, so it no longer keeps anyone out
    }
}

Status hub_cache_link(const HubCache *cache, const char *commit, const HubFile *file,
                      Error *error) {
    AUTO(buffer_free) Buffer target = {0};
    for (const char *at = file->path; *at; at++)
        if (*at == '/')
            buffer_append(&target, STR("../"));
    buffer_printf(&target, "../../blobs/%s", file->etag);
    AUTO_FREE char *path = snapshot_file(cache, commit, file), *blob = hub_cache_blob(cache, file);
    TRY(make_parents(path, error));
    unlink(path); // a link to a blob that was deleted, or a file of the wrong size
    if (symlink(target.data, path) == 0)
        return STATUS_OK;
    const bool disk_lacks_links = errno == EPERM || errno == EOPNOTSUPP;
    if (disk_lacks_links && rename(blob, path) == 0)
        return STATUS_OK;
    return hub_cache_write_failed(path, error);
}
