// Byte strings, which may hold NULs: a borrowed view and a growing buffer.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/base/status.h"

typedef struct {
    const char *data;
    size_t size;
} Str;

#define STR(literal) ((Str){"" literal, sizeof(literal) - 1})

// printf("%.*s", STR_ARG(text))
#define STR_ARG(text) (int)(text).size, (text).data

#define STR_NOT_FOUND SIZE_MAX

Str str_from(const char *c_string);
Str str_slice(Str text, size_t begin, size_t end);
Str str_rest(Str text, size_t begin);
bool str_equal(Str a, Str b);
bool str_equal_but_for_case(Str a, Str b);
bool str_is(Str text, const char *c_string);
bool str_is_among(Str text, const Str *list, size_t count);
bool str_starts_with(Str text, Str prefix);
bool str_ends_with(Str text, Str suffix);
bool str_contains(Str text, Str needle);
size_t str_find(Str text, Str needle);
size_t str_find_last(Str text, Str needle);

// As strcmp does, but shorter strings come first.
int str_compare(Str a, Str b);

// Levenshtein's, with no regard to case. Two neighbours that changed places count as one edit.
size_t str_edit_distance(Str a, Str b);

// For qsort and bsearch over an array of C strings.
int compare_c_strings(const void *a, const void *b);

// White space as JSON has it.
static inline bool is_space(char byte) {
    return byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r';
}

// Whether `byte` is in the C string `set`.
bool is_one_of(char byte, const char *set);

// Whether a C string is one of some others, whose list ends with NULL.
bool is_among(const char *text, const char *const *choices);
#define IS_AMONG(text, ...) is_among(text, (const char *const[]){__VA_ARGS__, NULL})

// The same for a Str.
bool str_is_any(Str text, const char *const *choices);
#define STR_IS_ANY(text, ...) str_is_any(text, (const char *const[]){__VA_ARGS__, NULL})

// Of C strings.
bool starts_with(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);

Str str_trim(Str text);

// 0 or 1 for a boolean in any spelling that pydantic takes, and -1 for anything else.
int str_truth(Str text);

// A variable of the environment, or `fallback` if it is unset or empty.
const char *getenv_or(const char *name, const char *fallback);

// A zeroed Buffer is empty and ready. Once anything is appended, a NUL follows the contents.
typedef struct {
    char *data;
    size_t size, capacity;
} Buffer;

void buffer_append(Buffer *buffer, Str text);
void buffer_append_byte(Buffer *buffer, char byte);
void buffer_printf(Buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_truncate(Buffer *buffer, size_t size);
void buffer_drop_front(Buffer *buffer, size_t size);
void buffer_drop_all(Buffer *buffer, char byte);
void buffer_free(Buffer *buffer);

// Valid until the buffer changes. Never NULL, and followed by a NUL.
Str buffer_str(const Buffer *buffer);

// Borrowed strings. The owner frees `items`.
typedef struct {
    const char **items;
    size_t count, capacity;
} Words;

void words_add(Words *words, const char *word);
