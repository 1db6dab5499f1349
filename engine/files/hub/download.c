#include "engine/files/hub/download.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/files/hub/progress.h"

enum {
    RETRIES = 5,
    HASH_PIECE_BYTES = 1 << 20,
};

typedef struct {
    const HubFile *file;
    uint64_t missing_bytes;
} Task;

// The files of one hub_download, and the one now being written.
typedef struct {
    const HubSource *source;
    HubProgress progress;
    uint64_t later_bytes; // what the files after this one still need
    const HubFile *file;
    char *partial_path;
    int descriptor;
} Download;

// Reads the file back, so that the check also covers what an earlier run wrote.
static bool hash_matches(int descriptor, const HubFile *file) {
    const bool git = strlen(file->etag) == HUB_SHA1_DIGITS;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    char *piece = mem_alloc(HASH_PIECE_BYTES, 1);
    bool ok = hash && EVP_DigestInit_ex(hash, git ? EVP_sha1() : EVP_sha256(), NULL);
    if (ok && git) { // git hashes this heading, with its NUL, before the contents
        const int length = snprintf(piece, HASH_PIECE_BYTES, "blob %" PRIu64, file->size);
        ok = EVP_DigestUpdate(hash, piece, (size_t)length + 1);
    }
    ssize_t got;
    for (off_t at = 0; ok && (got = pread(descriptor, piece, HASH_PIECE_BYTES, at)) != 0; at += got)
        ok = got > 0 && EVP_DigestUpdate(hash, piece, (size_t)got);

    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned digest_size = 0;
    ok = ok && EVP_DigestFinal_ex(hash, digest, &digest_size);
    Buffer digits = {0};
    for (unsigned i = 0; i < digest_size; i++)
        buffer_printf(&digits, "%02x", digest[i]);
    ok = ok && str_is(buffer_str(&digits), file->etag);
    buffer_free(&digits);
    free(piece);
    EVP_MD_CTX_free(hash);
    return ok;
}

static Status write_piece(void *context, uint64_t offset, Str piece, Error *error) {
    Download *download = context;
    for (size_t done = 0; done < piece.size;) {
        const ssize_t written = pwrite(download->descriptor, piece.data + done, piece.size - done,
                                       (off_t)(offset + done));
        if (written < 0)
            return hub_cache_write_failed(download->partial_path, error);
        done += (size_t)written;
    }
    hub_progress_update(&download->progress, piece.size,
                        download->file->size - offset - piece.size + download->later_bytes);
    return STATUS_OK;
}

Status hub_request_file(const HubSource *source, const HubFile *file, HubRequest request,
                        Error *error) {
    AUTO(buffer_free) Buffer path = {0};
    buffer_printf(&path, "/%s/resolve/", source->repo);
    hub_http_append_encoded(&path, source->listing->revision, false);
    buffer_append_byte(&path, '/');
    hub_http_append_encoded(&path, file->path, true);
    request.path = path.data;
    request.timeout_seconds = source->timeout_seconds;
    request.retries = RETRIES;
    request.size = file->size;
    return hub_http_request(source->http, &request, error);
}

// Keeps the first `have` bytes of the partial blob, and fetches the rest.
static Status fetch_from(Download *download, uint64_t have, Error *error) {
    if (ftruncate(download->descriptor, (off_t)have) != 0)
        return hub_cache_write_failed(download->partial_path, error);
    if (have == download->file->size)
        return STATUS_OK;
    const HubRequest request = {.have = have, .receive = write_piece, .context = download};
    return hub_request_file(download->source, download->file, request, error);
}

// If a resumed file turns out wrong, the old part may be to blame, so it gets one fresh start.
static Status complete_partial_blob(Download *download, Error *error) {
    const HubFile *file = download->file;
    for (uint64_t have = file->size - hub_cache_missing_bytes(download->source->cache, file);;
         have = 0) {
        TRY(fetch_from(download, have, error));
        if (hash_matches(download->descriptor, file))
            return STATUS_OK;
        if (have == 0)
            break;
    }
    unlink(download->partial_path);
    return FAIL(error, STATUS_IO,
                "the download does not match its hash, and was discarded; try again, or check "
                "HF_ENDPOINT and any proxy");
}

static Status fetch_blob(Download *download, Error *error) {
    const HubCache *cache = download->source->cache;
    AUTO_FREE char *blob = hub_cache_blob(cache, download->file);
    AUTO_FREE char *partial = download->partial_path =
        hub_cache_partial_blob(cache, download->file);
    const int descriptor = download->descriptor =
        open(partial, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    Status status = descriptor < 0 ? hub_cache_write_failed(partial, error)
                                   : complete_partial_blob(download, error);
    // Without the sync, a power cut could leave a blob with the right size and the wrong contents.
    if (status == STATUS_OK && (fdatasync(descriptor) != 0 || rename(partial, blob) != 0))
        status = hub_cache_write_failed(blob, error);
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

static Status fetch_file(Download *download, Error *error) {
    const HubCache *cache = download->source->cache;
    const char *commit = download->source->listing->commit;
    const HubFile *file = download->file;
    int lock;
    TRY(hub_cache_lock(cache, file, &lock, error));
    Status status = STATUS_OK;
    if (!hub_cache_has_file(cache, commit, file)) { // or else the lock's last holder fetched it
        if (!hub_cache_has_blob(cache, file))
            status = fetch_blob(download, error);
        if (status == STATUS_OK)
            status = hub_cache_link(cache, commit, file, error);
    }
    close(lock);
    return status;
}

static Status check_listed(const HubFile *file, Error *error) {
    if (!file)
        return FAIL(error, STATUS_NOT_FOUND,
                    "the Hub does not list this file, which the model needs; try another revision");
    // The Hub masks the hashes of a gated model, for those who may not download it.
    if (file->etag[0] == '*')
        return FAIL(error, STATUS_REFUSED, "the model is gated; " HUB_GATED_REMEDY);
    if (!hub_is_hash(file->etag, HUB_SHA1_DIGITS) && !hub_is_hash(file->etag, HUB_SHA256_DIGITS))
        return FAIL(error, STATUS_IO, "the Hub gives it no valid hash; check HF_ENDPOINT");
    return STATUS_OK;
}

Status hub_find_file(const HubSource *source, const char *path, const HubFile **file,
                     Error *error) {
    const Status status = check_listed(*file = hub_listing_find(source->listing, path), error);
    if (status != STATUS_OK)
        error_prefix(error, "%.160s", path);
    return status;
}

// Fills `tasks`, which has room for every path, with the files that the snapshot lacks.
static Status plan(const HubSource *source, const char *const *paths, size_t path_count,
                   Task *tasks, size_t *task_count, Error *error) {
    for (size_t i = 0; i < path_count; i++) {
        const HubFile *file = hub_listing_find(source->listing, paths[i]);
        if (file && hub_cache_has_file(source->cache, source->listing->commit, file))
            continue;
        TRY(hub_find_file(source, paths[i], &file, error));
        tasks[(*task_count)++] = (Task){file, hub_cache_missing_bytes(source->cache, file)};
    }
    return STATUS_OK;
}

static uint64_t missing_bytes(const Task *tasks, size_t count) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += tasks[i].missing_bytes;
    return bytes;
}

static Status run(const HubSource *source, const Task *tasks, size_t count, Error *error) {
    Download download = {.source = source, .later_bytes = missing_bytes(tasks, count)};
    TRY(hub_cache_make_room(source->cache, download.later_bytes, error));
    download.progress = hub_progress_start(source->repo, download.later_bytes);
    for (size_t i = 0; i < count; i++) {
        download.file = tasks[i].file;
        download.later_bytes -= tasks[i].missing_bytes;
        const Status status = fetch_file(&download, error);
        log_erase();
        if (status != STATUS_OK)
            return FAIL(error, status, "%.160s: %s", tasks[i].file->path, error->message);
    }
    hub_progress_finish(&download.progress);
    return STATUS_OK;
}

Status hub_download(const HubSource *source, const char *const *paths, size_t count, Error *error) {
    AUTO_FREE Task *tasks = mem_alloc(count, sizeof *tasks);
    size_t task_count = 0;
    TRY(plan(source, paths, count, tasks, &task_count, error));
    return task_count > 0 ? run(source, tasks, task_count, error) : STATUS_OK;
}

Status hub_check_room(const HubSource *source, const char *const *paths, size_t count,
                      Error *error) {
    AUTO_FREE Task *tasks = mem_alloc(count, sizeof *tasks);
    size_t task_count = 0;
    TRY(plan(source, paths, count, tasks, &task_count, error));
    return hub_cache_make_room(source->cache, missing_bytes(tasks, task_count), error);
}

bool hub_is_cached(const HubSource *source, const char *path) {
    const HubFile *file = hub_listing_find(source->listing, path);
    return file && (hub_cache_has_file(source->cache, source->listing->commit, file) ||
                    (check_listed(file, &(Error){{0}}) == STATUS_OK &&
                     hub_cache_has_blob(source->cache, file)));
}
