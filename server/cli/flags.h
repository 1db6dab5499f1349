// A table-driven parser of command lines, with vLLM's syntax: `--flag value` or `--flag=value`, and
// underscores for dashes. The same tables give the help text.
#pragma once

#include "engine/base/str.h"

// Strings of argv. The owner frees `items`.
typedef struct {
    const char **items;
    size_t count, capacity;
} Words;

// What a flag takes, and the type of the member that it sets.
typedef enum {
    FLAG_SWITCH, // bool
    FLAG_TEXT,   // const char *
    FLAG_WORDS,  // Words: all up to the next flag
    FLAG_INT,    // int; k, m and g multiply by powers of 1000, and K, M and G by powers of 1024
    FLAG_BYTES,  // size_t, with the same suffixes
    FLAG_FLOAT,  // float
} FlagType;

typedef struct {
    const char *name;
    const char *value; // what the help calls it
    FlagType type;
    size_t offset; // of the member
    const char *help;
    int64_t min, max; // of FLAG_INT and FLAG_BYTES
} Flag;

typedef struct {
    const char *title;
    const Flag *flags;
    size_t count;
} FlagGroup;

// `groups` and `arguments` end with NULL. The last of repeated flags wins, but words add up. One
// argument that belongs to no flag may stand anywhere; it goes to `*operand`.
Status flags_parse(const FlagGroup *const *groups, char *const *arguments, void *options,
                   const char **operand, Error *error);

void flags_print_help(const FlagGroup *const *groups);
