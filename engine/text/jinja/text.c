#include "engine/text/jinja/text.h"

#include <assert.h>
#include <string.h>
#include <utf8proc.h>

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

// The bytes from `begin` up to the next piece share an origin.
typedef struct {
    uint32_t begin;
    Origin origin;
} Piece;

typedef struct TextStore {
    char *bytes;
    size_t size, capacity; // borrowed bytes have no capacity
    Piece *pieces;
    size_t piece_count, piece_capacity;
} TextStore;

Text text_borrow(Run *run, Str bytes, Origin origin) {
    assert(bytes.size <= UINT32_MAX);
    Piece *piece = run_alloc(run, 1, sizeof *piece);
    piece->origin = origin;
    TextStore *store = run_alloc(run, 1, sizeof *store);
    *store = (TextStore){
        .bytes = (char *)bytes.data, .size = bytes.size, .pieces = piece, .piece_count = 1};
    return (Text){store, 0, (uint32_t)bytes.size};
}

Text text_copy(Run *run, Str bytes, Origin origin) {
    const char *copy = memcpy(run_alloc(run, bytes.size, 1), bytes.data, bytes.size);
    return text_borrow(run, (Str){copy, bytes.size}, origin);
}

Str text_str(Text text) {
    return text.size > 0 ? (Str){text.store->bytes + text.begin, text.size} : STR("");
}

Text text_slice(Text text, size_t begin, size_t end) {
    assert(begin <= end && end <= text.size);
    return (Text){text.store, text.begin + (uint32_t)begin, (uint32_t)(end - begin)};
}

Text text_from(Text text, size_t begin) {
    return text_slice(text, begin, text.size);
}

Origin text_next_origin(Text text, size_t *offset) {
    assert(*offset < text.size && text.store);
    const TextStore *store = text.store;
    size_t piece = 0, next = store->piece_count;
    while (next - piece > 1) {
        const size_t middle = (piece + next) / 2;
        if (store->pieces[middle].begin <= text.begin + *offset)
            piece = middle;
        else
            next = middle;
    }
    const size_t end = next < store->piece_count ? store->pieces[next].begin : store->size;
    *offset = MIN(end - text.begin, text.size);
    return store->pieces[piece].origin;
}

Origin text_origin(Run *run, Text text) {
    for (size_t at = 0; at < text.size;) {
        run_spend(run, 1);
        const Origin origin = text_next_origin(text, &at);
        if (origin.from_request)
            return origin;
    }
    return (Origin){0};
}

static bool same_origin(Origin a, Origin b) {
    return a.message == b.message && a.from_request == b.from_request && a.in_turn == b.in_turn;
}

// Leaves `text` at the end of a store that has room for `extra` more bytes.
static TextStore *reserve(Run *run, Text *text, size_t extra) {
    TextStore *store = text->store;
    if (store && store->capacity > 0 && text->begin + text->size == store->size) {
        store->bytes =
            run_grow(run, store->bytes, store->size, &store->capacity, store->size + extra, 1);
        return store;
    }
    const Text old = *text;
    store = run_alloc(run, 1, sizeof *store);
    store->bytes = run_grow(run, NULL, 0, &store->capacity, old.size + extra, 1);
    *text = (Text){.store = store};
    text_append(run, text, old);
    return store;
}

void text_append_str(Run *run, Text *text, Str tail, Origin origin) {
    run_spend(run, 1);
    if (tail.size == 0)
        return;
    if (run->turn > 0)
        origin = (Origin){run->turn, origin.from_request, .in_turn = true};
    TextStore *store = reserve(run, text, tail.size);
    const size_t count = store->piece_count;
    if (count == 0 || !same_origin(store->pieces[count - 1].origin, origin)) {
        store->pieces =
            run_grow(run, store->pieces, count, &store->piece_capacity, count + 1, sizeof(Piece));
        store->pieces[store->piece_count++] = (Piece){(uint32_t)store->size, origin};
    }
    memcpy(store->bytes + store->size, tail.data, tail.size);
    store->size += tail.size;
    text->size += (uint32_t)tail.size;
}

void text_append(Run *run, Text *text, Text tail) {
    for (size_t at = 0; at < tail.size;) {
        const size_t begin = at;
        const Origin origin = text_next_origin(tail, &at);
        text_append_str(run, text, str_slice(text_str(tail), begin, at), origin);
    }
}

void text_append_rewritten(Run *run, Text *text, Text tail, Rewrite *rewrite, void *state) {
    run_spend_bytes(run, 2 * (size_t)tail.size);
    const Str bytes = text_str(tail);
    Buffer *replacement = run_scratch(run);
    size_t copied = 0;
    for (size_t at = 0; at < bytes.size;) {
        size_t start = at;
        rewrite(utf8_next(bytes, &at), replacement, state);
        if (replacement->size == 0)
            continue;
        text_append(run, text, text_slice(tail, copied, start));
        text_append_str(run, text, buffer_str(replacement), text_next_origin(tail, &start));
        buffer_truncate(replacement, 0);
        copied = at;
    }
    text_append(run, text, text_from(tail, copied));
}

size_t text_find(Run *run, Text text, Str needle) {
    const size_t found = str_find(text_str(text), needle);
    run_spend_bytes(run, MIN(found, text.size) + needle.size);
    return found;
}

size_t text_find_last(Run *run, Text text, Str needle) {
    for (size_t end = text.size + 1; end-- > needle.size;) {
        run_spend_bytes(run, needle.size);
        if (str_ends_with(str_slice(text_str(text), 0, end), needle))
            return end - needle.size;
    }
    return STR_NOT_FOUND;
}

static bool starts_character(char byte) {
    return ((uint8_t)byte & 0xC0) != 0x80;
}

size_t text_length(Run *run, Text text) {
    run_spend_bytes(run, text.size);
    const Str bytes = text_str(text);
    size_t length = 0;
    for (size_t at = 0; at < bytes.size; at++)
        length += starts_character(bytes.data[at]);
    return length;
}

size_t text_offset(Run *run, Text text, size_t index) {
    const Str bytes = text_str(text);
    size_t at = 0;
    for (; index > 0 && at < bytes.size; index--)
        utf8_next(bytes, &at);
    run_spend_bytes(run, at);
    return at;
}

bool is_python_space(int32_t character) {
    if (character <= 0x85)
        return (character >= '\t' && character <= '\r') ||
               (character >= 0x1C && character <= ' ') || character == 0x85;
    const utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

// The first or the last character of a text that is not empty.
static Str character_at_edge(Text text, Side side) {
    const Str bytes = text_str(text);
    size_t begin = side == SIDE_LEFT ? 0 : bytes.size - 1;
    while (!starts_character(bytes.data[begin]))
        begin--;
    size_t end = begin;
    utf8_next(bytes, &end);
    return str_slice(bytes, begin, end);
}

Text text_strip(Run *run, Text text, Side side, const Text *characters) {
    if (side == SIDE_BOTH)
        return text_strip(run, text_strip(run, text, SIDE_LEFT, characters), SIDE_RIGHT,
                          characters);
    while (text.size > 0) {
        run_spend(run, 1);
        const Str edge = character_at_edge(text, side);
        if (characters ? text_find(run, *characters, edge) == STR_NOT_FOUND
                       : !is_python_space(utf8_next(edge, &(size_t){0})))
            break;
        text = side == SIDE_LEFT ? text_from(text, edge.size)
                                 : text_slice(text, 0, text.size - edge.size);
    }
    return text;
}

typedef struct {
    Case target;
    bool inside_word;
} Casing;

static bool continues_word(Case target, int32_t character) {
    if (target == CASE_TITLE) {
        const utf8proc_category_t category = utf8proc_category(character);
        return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
    }
    if (target == CASE_TITLE_WORDS)
        return !is_python_space(character) &&
               !(character > 0 && character < 0x80 && strchr("-({[<", character));
    return true;
}

static void rewrite_case(int32_t character, Buffer *replacement, void *state) {
    enum {
        SHARP_S = 0xDF
    };
    Casing *casing = state;
    const bool upper =
        casing->target == CASE_UPPER || (casing->target != CASE_LOWER && !casing->inside_word);
    const int32_t changed = upper ? utf8proc_toupper(character) : utf8proc_tolower(character);
    if (upper && character == SHARP_S)
        buffer_append(replacement, casing->target == CASE_UPPER ? STR("SS") : STR("Ss"));
    else if (changed != character)
        utf8_append(replacement, changed);
    casing->inside_word = continues_word(casing->target, character);
}

Text text_change_case(Run *run, Text text, Case target) {
    Text changed = {0};
    text_append_rewritten(run, &changed, text, rewrite_case, &(Casing){.target = target});
    return changed;
}
