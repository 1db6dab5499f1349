// utf8proc decomposes and composes. The marks are put in order here, because utf8proc_map takes
// quadratic time over a long run of them.
#include "engine/text/tokenizer/nfc.h"

#include <assert.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "engine/base/memory.h"
#include "engine/base/utf8.h"

enum {
    MAX_DECOMPOSITION = 4, // code points, for any character

    // This vowel composes with nothing, but utf8proc 2.8 drops it after a Hangul syllable.
    JUNGSEONG_O_YAE = 0x11A7,
};

static const utf8proc_option_t NFC_OPTIONS = UTF8PROC_STABLE | UTF8PROC_COMPOSE;

// Decomposed characters that may yet combine with what follows.
typedef struct {
    int32_t *points;
    size_t count, capacity;
} Pending;

typedef struct {
    int combining_class;
    int32_t point;
    size_t position;
} Mark;

static int combining_class(int32_t point) {
    return utf8proc_get_property(point)->combining_class;
}

static int compare_marks(const void *first, const void *second) {
    const Mark *a = first, *b = second;
    if (a->combining_class != b->combining_class)
        return a->combining_class - b->combining_class;
    return (a->position > b->position) - (a->position < b->position);
}

static void sort_marks(int32_t *points, size_t count) {
    AUTO_FREE Mark *marks = mem_alloc(count, sizeof *marks);
    for (size_t i = 0; i < count; i++)
        marks[i] = (Mark){combining_class(points[i]), points[i], i};
    qsort(marks, count, sizeof *marks, compare_marks);
    for (size_t i = 0; i < count; i++)
        points[i] = marks[i].point;
}

static void push_decomposed(Pending *pending, int32_t point) {
    pending->points = mem_grow(pending->points, &pending->capacity,
                               pending->count + MAX_DECOMPOSITION, sizeof point);
    const utf8proc_ssize_t count = utf8proc_decompose_char(point, pending->points + pending->count,
                                                           MAX_DECOMPOSITION, NFC_OPTIONS, NULL);
    assert(count >= 1 && count <= MAX_DECOMPOSITION);
    pending->count += (size_t)count;
}

static void flush_composed(Pending *pending, Buffer *out) {
    if (pending->count == 0)
        return;
    for (size_t begin = 0, end = 0; begin < pending->count; begin = ++end) {
        while (end < pending->count && combining_class(pending->points[end]) != 0)
            end++;
        if (end - begin > 1)
            sort_marks(pending->points + begin, end - begin);
    }
    const utf8proc_ssize_t count =
        utf8proc_normalize_utf32(pending->points, (utf8proc_ssize_t)pending->count, NFC_OPTIONS);
    for (utf8proc_ssize_t i = 0; i < count; i++)
        utf8_append(out, pending->points[i]);
    pending->count = 0;
}

void nfc_append(Buffer *out, Str text) {
    Pending pending = {0};
    for (size_t at = 0; at < text.size;) {
        // ASCII never combines with what precedes it, so only the last of a run can change.
        size_t end = at;
        while (end < text.size && (uint8_t)text.data[end] < 0x80)
            end++;
        if (end > at) {
            flush_composed(&pending, out);
            buffer_append(out, str_slice(text, at, end - 1));
            at = end - 1;
        }
        const int32_t point = utf8_next(text, &at);
        if (point == JUNGSEONG_O_YAE)
            flush_composed(&pending, out);
        push_decomposed(&pending, point < 0 ? UTF8_REPLACEMENT : point);
    }
    flush_composed(&pending, out);
    free(pending.points);
}

// ASCII combines with nothing before it, and only with marks after it.
bool nfc_can_cut(Str text, size_t at) {
    if (at == 0 || at == text.size || (uint8_t)text.data[at] < 0x80)
        return true;
    if ((uint8_t)text.data[at - 1] >= 0x80)
        return false;
    const int32_t next = utf8_next(text, &at);
    return next < 0 || combining_class(next) == 0;
}
