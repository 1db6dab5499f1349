#include "engine/grammar/characters.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "engine/base/json.h"
#include "engine/base/memory.h"

void charset_add(CharSet *set, int first, int last) {
    if (set->count > 0 && set->ranges[set->count - 1].end == first) {
        set->ranges[set->count - 1].end = last + 1;
        return;
    }
    ARRAY_PUSH(set->ranges, set->count, set->capacity, (Range){first, last + 1});
}

bool charset_add_category(CharSet *set, Str name) {
    bool found = false;
    for (int code = 0; code < CODE_POINTS && (name.size == 1 || name.size == 2); code++) {
        const char *category = utf8proc_category_string(code);
        if (category[0] == name.data[0] && (name.size == 1 || category[1] == name.data[1])) {
            charset_add(set, code, code);
            found = true;
        }
    }
    return found;
}

static int compare_ranges(const void *a, const void *b) {
    return ((const Range *)a)->begin - ((const Range *)b)->begin;
}

void charset_invert(CharSet *set) {
    charset_add(set, CODE_POINTS, CODE_POINTS);
    qsort(set->ranges, set->count, sizeof *set->ranges, compare_ranges);
    CharSet gaps = {0};
    int next = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (next < MIN(set->ranges[i].begin, CODE_POINTS))
            charset_add(&gaps, next, set->ranges[i].begin - 1);
        next = MAX(next, set->ranges[i].end);
    }
    free(set->ranges);
    *set = gaps;
}

void charset_merge(CharSet *set, CharSet *other) {
    for (size_t i = 0; i < other->count; i++)
        charset_add(set, other->ranges[i].begin, other->ranges[i].end - 1);
    free(other->ranges);
    *other = (CharSet){0};
}

// Both ends take as many bytes. The range is split until each byte can vary by itself.
static void push_utf8(Terms *terms, int first, int last) {
    if (first > last)
        return;
    uint8_t low[4], high[4];
    const int size = (int)utf8proc_encode_char(first, low);
    utf8proc_encode_char(last, high);
    for (int trailing = 1; trailing < size; trailing++) {
        const int bits = (1 << 6 * trailing) - 1;
        if ((first | bits) == (last | bits) || ((first & bits) == 0 && (last & bits) == bits))
            continue;
        const int middle = first & bits ? first | bits : (last & ~bits) - 1;
        push_utf8(terms, first, middle);
        push_utf8(terms, middle + 1, last);
        return;
    }
    Term bytes[4];
    for (int i = 0; i < size; i++)
        bytes[i] = term_bytes(terms, low[i], high[i]);
    terms_push(terms, term_sequence(terms, bytes, size));
}

static void push_escape(Terms *terms, char character) {
    AUTO(buffer_free) Buffer json = {0};
    json_write_string(&json, (Str){&character, 1});
    terms_push(terms, term_text(terms, str_slice(buffer_str(&json), 1, json.size - 1)));
}

static void push_range(Terms *terms, Spelling spelling, Range range) {
    static const struct {
        int first, last;
        bool is_escaped;
    } stretches[] = {
        {0, 0x1F, true},         {' ', '!', false},
        {'"', '"', true},        {'#', '[', false},
        {'\\', '\\', true},      {']', 0x7F, false},
        {0x80, 0x7FF, false},    {0x800, 0xD7FF, false},
        {0xE000, 0xFFFF, false}, {0x10000, CODE_POINTS - 1, false},
    };
    for (size_t i = 0; i < COUNT_OF(stretches); i++) {
        const int first = MAX(range.begin, stretches[i].first);
        const int last = MIN(range.end - 1, stretches[i].last);
        if (spelling == SPELL_JSON && stretches[i].is_escaped)
            for (int code = first; code <= last; code++)
                push_escape(terms, (char)code);
        else
            push_utf8(terms, first, last);
    }
}

Term charset_term(Terms *terms, Spelling spelling, CharSet *set) {
    const size_t height = terms->height;
    for (size_t i = 0; i < set->count && !terms->exhausted; i++)
        push_range(terms, spelling, set->ranges[i]);
    free(set->ranges);
    *set = (CharSet){0};
    return terms_pop_choices(terms, height);
}

Term term_any_character(Terms *terms, Spelling spelling) {
    CharSet all = {0};
    charset_invert(&all);
    return charset_term(terms, spelling, &all);
}
