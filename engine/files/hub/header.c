#include "engine/files/hub/header.h"

#include "engine/base/sizes.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/safetensors_file.h"

enum {
    MAX_READ_AHEAD_BYTES = 2 << 20
};

typedef struct {
    const HubFile *file;
    const GgufKeys *model;
    Buffer *head; // the start of the file
    size_t fetched_bytes;
    uint64_t end; // of the next range, or 0 once there is a verdict
    Status verdict;
    Error cause;
    bool has_tensors; // the parser got as far as them
} Reading;

// Nothing says how long a GGUF header is, so the parser is asked after each range.
static void judge(Reading *reading) {
    Buffer *head = reading->head;
    const size_t borrowed = reading->model ? gguf_header_borrow(head, reading->model) : 0;
    if (borrowed > 0)
        reading->fetched_bytes = 0; // the next key may be as long, and as well known
    TensorFile file = {.descriptor = -1, .size = reading->file->size};
    HeadParser *parse =
        gguf_has_suffix(reading->file->path) ? gguf_head_parse : safetensors_head_parse;
    size_t needed;
    buffer_truncate(head, MIN(head->size, file.size));
    reading->verdict = parse(&file, buffer_str(head), &needed, &reading->cause);
    reading->has_tensors = file.count > 0;
    reading->end = 0;
    if (reading->verdict == STATUS_OK && needed > head->size) {
        const size_t ahead =
            MAX(HUB_FIRST_RANGE_BYTES, MIN(reading->fetched_bytes / 2, MAX_READ_AHEAD_BYTES));
        reading->end = MIN(MAX(needed, head->size + ahead), file.size);
    } else if (reading->verdict == STATUS_OK) {
        buffer_truncate(head, needed);
    }
    tensor_file_close(&file);
}

// A server that ignores ranges starts with what is already here.
static Status take_piece(void *context, uint64_t offset, Str piece, Error *error) {
    (void)error;
    Reading *reading = context;
    const size_t known = reading->head->size - offset;
    if (reading->end == 0 || known >= piece.size)
        return STATUS_OK;
    buffer_append(reading->head, str_slice(piece, known, piece.size));
    reading->fetched_bytes += piece.size - known;
    if (reading->head->size >= reading->end)
        judge(reading);
    return STATUS_OK;
}

static Status read_to_verdict(const HubSource *source, Reading *reading, Error *error) {
    buffer_truncate(reading->head, 0);
    judge(reading);
    while (reading->end > 0) {
        const HubRequest request = {.have = reading->head->size,
                                    .end = &reading->end,
                                    .receive = take_piece,
                                    .context = reading};
        TRY(hub_request_file(source, reading->file, request, error));
    }
    return STATUS_OK;
}

Status hub_header_read(const HubSource *source, const HubFile *file, const GgufKeys *model,
                       Buffer *header, Error *error) {
    Reading reading = {.file = file, .model = model, .head = header};
    TRY(read_to_verdict(source, &reading, error));
    // What makes no sense may have been damaged on the way, or have a vocabulary of its own.
    if (reading.verdict != STATUS_OK && !reading.has_tensors) {
        reading = (Reading){.file = file, .head = header};
        TRY(read_to_verdict(source, &reading, error));
    }
    if (reading.verdict == STATUS_OK)
        return STATUS_OK;
    return FAIL(error, reading.verdict, "%s; use another checkpoint of the model",
                reading.cause.message);
}
