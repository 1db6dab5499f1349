#include "engine/base/str.h"

#include <assert.h>
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

Str str_from(const char *c_string) {
    return (Str){c_string, strlen(c_string)};
}

Str str_slice(Str text, size_t begin, size_t end) {
    assert(begin <= end && end <= text.size);
    return (Str){text.data ? text.data + begin : "", end - begin};
}

Str str_rest(Str text, size_t begin) {
    return str_slice(text, begin, text.size);
}

bool str_equal(Str a, Str b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

bool str_equal_but_for_case(Str a, Str b) {
    return a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

bool str_is(Str text, const char *c_string) {
    return str_equal(text, str_from(c_string));
}

bool str_is_among(Str text, const Str *list, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (str_equal(text, list[i]))
            return true;
    return false;
}

bool str_starts_with(Str text, Str prefix) {
    return text.size >= prefix.size && str_equal(str_slice(text, 0, prefix.size), prefix);
}

bool str_ends_with(Str text, Str suffix) {
    return text.size >= suffix.size &&
           str_equal(str_slice(text, text.size - suffix.size, text.size), suffix);
}

size_t str_find(Str text, Str needle) {
    if (needle.size == 0)
        return 0;
    if (needle.size > text.size)
        return STR_NOT_FOUND;
    const char *found = memmem(text.data, text.size, needle.data, needle.size);
    return found ? (size_t)(found - text.data) : STR_NOT_FOUND;
}

bool str_contains(Str text, Str needle) {
    return str_find(text, needle) != STR_NOT_FOUND;
}

size_t str_find_last(Str text, Str needle) {
    for (size_t end = text.size + 1; end-- > needle.size;)
        if (str_ends_with(str_slice(text, 0, end), needle))
            return end - needle.size;
    return STR_NOT_FOUND;
}

int str_compare(Str a, Str b) {
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return a.size > 0 ? memcmp(a.data, b.data, a.size) : 0;
}

size_t str_edit_distance(Str a, Str b) {
    const size_t width = b.size + 1;
    AUTO_FREE size_t *rows = mem_alloc(3 * width, sizeof *rows); // the last three of the table
    for (size_t i = 0; i <= a.size; i++) {
        size_t *row = rows + i % 3 * width;
        const size_t *last = rows + (i + 2) % 3 * width, *earlier = rows + (i + 1) % 3 * width;
        for (size_t j = 0; j <= b.size; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            const bool differs = tolower((uint8_t)a.data[i - 1]) != tolower((uint8_t)b.data[j - 1]);
            row[j] = MIN(last[j - 1] + differs, MIN(last[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                row[j] = MIN(row[j], earlier[j - 2] + 1);
        }
    }
    return rows[a.size % 3 * width + b.size];
}

int compare_c_strings(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int str_truth(Str text) {
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off",
                                        "on",    "f",    "t", "n", "y",  "0.0", "1.0"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (str_equal_but_for_case(text, str_from(words[i])))
            return (int)(i % 2);
    return -1;
}

const char *getenv_or(const char *name, const char *fallback) {
    const char *text = getenv(name);
    return text && *text ? text : fallback;
}

bool is_one_of(char byte, const char *set) {
    return byte != '\0' && strchr(set, byte);
}

bool is_among(const char *text, const char *const *choices) {
    return str_is_any(str_from(text), choices);
}

bool str_is_any(Str text, const char *const *choices) {
    while (*choices && !str_is(text, *choices))
        choices++;
    return *choices;
}

bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *text, const char *suffix) {
    return str_ends_with(str_from(text), str_from(suffix));
}

Str str_trim(Str text) {
    size_t begin = 0, end = text.size;
    while (begin < end && is_space(text.data[begin]))
        begin++;
    while (end > begin && is_space(text.data[end - 1]))
        end--;
    return str_slice(text, begin, end);
}

// Lengthens the buffer by `size` bytes, which the caller fills.
static char *buffer_extend(Buffer *buffer, size_t size) {
    buffer->data = mem_grow(buffer->data, &buffer->capacity, buffer->size + size + 1, 1);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return buffer->data + buffer->size - size;
}

void buffer_append(Buffer *buffer, Str text) {
    char *room = buffer_extend(buffer, text.size);
    if (text.size > 0)
        memcpy(room, text.data, text.size);
}

void buffer_append_byte(Buffer *buffer, char byte) {
    *buffer_extend(buffer, 1) = byte;
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    assert(size >= 0);
    va_start(arguments, format);
    vsnprintf(buffer_extend(buffer, (size_t)size), (size_t)size + 1, format, arguments);
    va_end(arguments);
}

void buffer_truncate(Buffer *buffer, size_t size) {
    assert(size <= buffer->size);
    buffer->size = size;
    if (buffer->data)
        buffer->data[size] = '\0';
}

void buffer_drop_front(Buffer *buffer, size_t size) {
    assert(size <= buffer->size);
    if (size > 0)
        memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer_truncate(buffer, buffer->size - size);
}

void buffer_drop_all(Buffer *buffer, char byte) {
    size_t kept = 0;
    for (size_t i = 0; i < buffer->size; i++)
        if (buffer->data[i] != byte)
            buffer->data[kept++] = buffer->data[i];
    buffer_truncate(buffer, kept);
}

void buffer_free(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

Str buffer_str(const Buffer *buffer) {
    return (Str){buffer->data ? buffer->data : "", buffer->size};
}

void words_add(Words *words, const char *word) {
    ARRAY_PUSH(words->items, words->count, words->capacity, word);
}
