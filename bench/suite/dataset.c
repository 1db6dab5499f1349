#include "bench/suite/dataset.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

enum {
    MAX_TEXT_BYTES = 16 << 20, // some four million tokens; the rest of a file is not read
    PIECE_BYTES = 64 << 10,    // that are tokenized at once, which any server takes
    OPENING_TOKENS = 16,       // vLLM's block, the least that its prefix cache can match
};

// The text

// `raw` may stop inside a character if the file goes on.
static Status take_text(Dataset *dataset, Str raw, Error *error) {
    const Str text = utf8_skip_bom(
        raw.size == MAX_TEXT_BYTES ? str_slice(raw, 0, utf8_complete_size(raw)) : raw);
    int line = 1;
    for (size_t at = 0; at < text.size;) {
        int32_t character = utf8_next(text, &at);
        if (character <= 0) // UTF-16 is full of NULs
            return FAIL(error, STATUS_INVALID,
                        "line %d of %.300s is not UTF-8 text; save the file as plain UTF-8", line,
                        dataset->path);
        if (character == '\r') {
            at += at < text.size && text.data[at] == '\n';
            character = '\n';
        }
        line += character == '\n';
        utf8_append(&dataset->text, character);
    }
    return STATUS_OK;
}

Status dataset_read(Dataset *dataset, const char *path, Error *error) {
    *dataset = (Dataset){.path = path};
    AUTO_FREE char *raw = mem_alloc(MAX_TEXT_BYTES, 1);
    FILE *file = fopen(path, "re");
    const size_t size = file ? fread(raw, 1, MAX_TEXT_BYTES, file) : 0;
    const Status status =
        file && !ferror(file)
            ? take_text(dataset, (Str){raw, size}, error)
            : FAIL(error, STATUS_IO, "cannot read %.300s (%s); give --dataset-path a text file",
                   path, strerror(errno));
    if (file)
        fclose(file);
    return status;
}

void dataset_free(Dataset *dataset) {
    buffer_free(&dataset->text);
    token_list_free(&dataset->tokens);
    free(dataset->starts);
}

// It ends before a space if it can, where a token ends too.
static Str first_piece(Str text) {
    if (text.size <= PIECE_BYTES)
        return text;
    const char *space = memrchr(text.data + PIECE_BYTES / 2, ' ', PIECE_BYTES / 2);
    return str_slice(text, 0,
                     space ? (size_t)(space - text.data)
                           : utf8_complete_size(str_slice(text, 0, PIECE_BYTES)));
}

// The prompts

// The prompts have places in a grid of streams by trials, which is laid over the text row by row.
// So those that are sent together are furthest apart.
static size_t trial_count(const Benchmark *benchmark) {
    return (size_t)benchmark->load_count * (benchmark->repeats + 1);
}

static size_t place_count(const Benchmark *benchmark) {
    return trial_count(benchmark) * largest_load(benchmark).concurrency;
}

// A load of the search may have more streams than the grid has rows.
static size_t row_count(const Benchmark *benchmark, Load load) {
    return MAX(largest_load(benchmark).concurrency, load.concurrency);
}

typedef struct {
    const Token *ids;
    size_t bytes;
} Openings;

static int compare_places(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static int compare_openings(const Openings *openings, int a, int b) {
    return memcmp(openings->ids + a, openings->ids + b, openings->bytes);
}

static int compare_openings_then_places(const void *a, const void *b, void *openings) {
    const int order = compare_openings(openings, *(const int *)a, *(const int *)b);
    return order != 0 ? order : compare_places(a, b);
}

// Of the places that have room for the longest prompt, keeps the first with each opening.
static void find_starts(Dataset *dataset, const Benchmark *benchmark) {
    const size_t longest = largest_load(benchmark).input_len;
    if (dataset->tokens.count < longest)
        return;
    const size_t count = dataset->tokens.count - longest + 1;
    int *starts = dataset->starts = mem_alloc(count, sizeof *starts);
    for (size_t i = 0; i < count; i++)
        starts[i] = (int)i;
    Openings openings = {dataset->tokens.ids,
                         MIN(benchmark->loads->input_len, OPENING_TOKENS) * sizeof(Token)};
    qsort_r(starts, count, sizeof *starts, compare_openings_then_places, &openings);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++)
        if (compare_openings(&openings, starts[kept - 1], starts[i]) != 0)
            starts[kept++] = starts[i];
    qsort(starts, kept, sizeof *starts, compare_places);
    dataset->start_count = kept;
}

Status dataset_prepare(Dataset *dataset, const Benchmark *benchmark, TextTokenizer *tokenize,
                       const void *context, Error *error) {
    const size_t places = place_count(benchmark);
    const int longest = largest_load(benchmark).input_len;
    for (Str rest = buffer_str(&dataset->text);
         rest.size > 0 && dataset->tokens.count < (places + 1) * longest;) {
        const Str piece = first_piece(rest);
        if (tokenize(context, piece, &dataset->tokens, error) != STATUS_OK)
            return FAIL(error, STATUS_INVALID, "cannot tokenize --dataset-path: %s",
                        error->message);
        rest = str_rest(rest, piece.size);
    }
    find_starts(dataset, benchmark);
    if (dataset->start_count < places)
        return FAIL(error, STATUS_INVALID,
                    "the %zu tokens of %.300s give %zu different prompts of %d tokens, and these "
                    "loads need %zu; give a longer text that does not repeat itself, or lower "
                    "--input-len",
                    dataset->tokens.count, dataset->path, dataset->start_count, longest, places);
    return STATUS_OK;
}

void dataset_fill(const Dataset *dataset, const Benchmark *benchmark, int index, int repeat,
                  Trial *trial) {
    const size_t count = dataset->start_count;
    const size_t shift = random_bits(&(Random){benchmark->seed}) % count;
    const size_t column = (size_t)index * (benchmark->repeats + 1) + (repeat + 1);
    const size_t places = trial_count(benchmark) * row_count(benchmark, trial->load);
    for (int i = 0; i < trial->load.concurrency; i++) {
        const size_t place = i * trial_count(benchmark) + column;
        const int start = dataset->starts[(shift + place * count / places) % count];
        memcpy(trial->timelines[i].prompt, dataset->tokens.ids + start,
               trial->load.input_len * sizeof(Token));
    }
}

bool dataset_overlaps(const Dataset *dataset, const Benchmark *benchmark, Load load) {
    const size_t distance = dataset->start_count / row_count(benchmark, load);
    return load.concurrency > 1 && distance < (size_t)load.input_len;
}
