#include "engine/files/tensor_file.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/sizes.h"

#define HEADER_MAGIC "Tessera: header"

// What follows a header that is kept by itself.
typedef struct {
    char magic[sizeof HEADER_MAGIC];
    uint64_t size; // of the whole file, little-endian
} HeaderMark;

void tensor_file_mark_header(Buffer *header, uint64_t size) {
    const HeaderMark mark = {HEADER_MAGIC, htole64(size)};
    buffer_append(header, (Str){(const char *)&mark, sizeof mark});
}

static Status read_header_mark(TensorFile *file, Error *error) {
    HeaderMark mark;
    if (file->size < sizeof mark)
        return STATUS_OK;
    const uint64_t held = file->size - sizeof mark;
    TRY(tensor_file_read(file, held, sizeof mark, &mark, error));
    const uint64_t size = le64toh(mark.size);
    if (memcmp(mark.magic, HEADER_MAGIC, sizeof mark.magic) == 0 && size >= held &&
        size <= INT64_MAX) {
        file->held = held;
        file->size = size;
    }
    return STATUS_OK;
}

Status tensor_file_open(TensorFile *file, const char *path, Error *error) {
    *file = (TensorFile){.path = mem_format("%s", path)};
    TRY(file_open(path, &file->descriptor, &file->size, error));
    file->held = file->size;
    TRY(read_header_mark(file, error));
    char head[64]; // enough to recognise a pointer
    const size_t head_size = MIN(file->held, sizeof head);
    TRY(tensor_file_read(file, 0, head_size, head, error));
    return file_refuse_lfs_pointer(path, (Str){head, head_size}, error);
}

void tensor_file_close(TensorFile *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    arena_free(&file->names);
    free(file->tensors);
    free(file->path);
}

Status tensor_file_read(const TensorFile *file, uint64_t offset, size_t size, void *out,
                        Error *error) {
    if (file->held < file->size && offset + size > file->held)
        return FAIL(error, STATUS_IO,
                    "%s is only a header, which was fetched for a plan; give the model's Hub id",
                    file->path);
    for (size_t done = 0; done < size;) {
        const ssize_t got =
            pread(file->descriptor, (char *)out + done, size - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            return FAIL(error, STATUS_IO,
                        "%s shrank while it was being read; let whatever is writing it finish",
                        file->path);
        else if (errno != EINTR)
            return FAIL(error, STATUS_IO, "cannot read %s: %s; check the disk", file->path,
                        strerror(errno));
    }
    return STATUS_OK;
}

Status tensor_file_check_end(const TensorFile *file, uint64_t end, Error *error) {
    if (end <= file->size)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "the file is truncated, with %" PRIu64 " of its %" PRIu64 " bytes", file->size,
                end);
}

Status tensor_file_explain(const TensorFile *file, Status status, Error *error) {
    if (status == STATUS_INVALID || status == STATUS_UNSUPPORTED)
        error_set(error, "%s: %s; %s", file->path, error->message,
                  status == STATUS_UNSUPPORTED ? "use another checkpoint of the model"
                                               : "delete the file and download it again");
    return status;
}

Status tensor_read(const StoredTensor *tensor, size_t offset, size_t size, void *out,
                   Error *error) {
    assert(offset <= tensor->bytes && size <= tensor->bytes - offset);
    return tensor_file_read(tensor->file, tensor->file_offset + offset, size, out, error);
}

bool tensor_has_data(const StoredTensor *tensor) {
    return tensor->file_offset + tensor->bytes <= tensor->file->held;
}
