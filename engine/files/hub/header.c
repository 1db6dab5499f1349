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
} HeaderFetch;

// Nothing says how long a GGUF header is, so the parser is asked after each range.
static void judge(HeaderFetch *fetch) {
    Buffer *head = fetch->head;
    const size_t borrowed = fetch->model ? gguf_header_borrow(head, fetch->model) : 0;
    if (borrowed > 0)
        fetch->fetched_bytes = 0; // the next key may be as long, and as well known
    AUTO(tensor_file_close) TensorFile file = {.descriptor = -1, .size = fetch->file->size};
    HeadParser *parse =
        gguf_has_suffix(fetch->file->path) ? gguf_head_parse : safetensors_head_parse;
    size_t needed;
    buffer_truncate(head, MIN(head->size, file.size));
    fetch->verdict = parse(&file, buffer_str(head), &needed, &fetch->cause);
    fetch->has_tensors = file.count > 0;
    fetch->end = 0;
    if (fetch->verdict == STATUS_OK && needed > head->size) {
        const size_t ahead =
            MAX(HUB_FIRST_RANGE_BYTES, MIN(fetch->fetched_bytes / 2, MAX_READ_AHEAD_BYTES));
        fetch->end = MIN(MAX(needed, head->size + ahead), file.size);
    } else if (fetch->verdict == STATUS_OK) {
        buffer_truncate(head, needed);
    }
}

// A server that ignores ranges starts with what is already here.
static Status take_piece(void *context, uint64_t offset, Str piece, Error *error) {
    (void)error;
    HeaderFetch *fetch = context;
    const size_t known = fetch->head->size - offset;
    if (fetch->end == 0 || known >= piece.size)
        return STATUS_OK;
    buffer_append(fetch->head, str_rest(piece, known));
    fetch->fetched_bytes += piece.size - known;
    if (fetch->head->size >= fetch->end)
        judge(fetch);
    return STATUS_OK;
}

static Status read_to_verdict(const HubSource *source, HeaderFetch *fetch, Error *error) {
    buffer_truncate(fetch->head, 0);
    judge(fetch);
    while (fetch->end > 0) {
        const HubRequest request = {
            .have = fetch->head->size, .end = &fetch->end, .receive = take_piece, .context = fetch};
        TRY(hub_request_file(source, fetch->file, request, error));
    }
    return STATUS_OK;
}

Status hub_header_read(const HubSource *source, const HubFile *file, const GgufKeys *model,
                       Buffer *header, Error *error) {
    HeaderFetch fetch = {.file = file, .model = model, .head = header};
    TRY(read_to_verdict(source, &fetch, error));
    // What makes no sense may have been damaged on the way, or have a vocabulary of its own.
    if (fetch.verdict != STATUS_OK && !fetch.has_tensors) {
        fetch = (HeaderFetch){.file = file, .head = header};
        TRY(read_to_verdict(source, &fetch, error));
    }
    if (fetch.verdict == STATUS_OK)
        return STATUS_OK;
    return FAIL(error, fetch.verdict, "%s; use another checkpoint of the model",
                fetch.cause.message);
}
