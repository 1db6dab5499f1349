// The names that a user may choose among, and what each stands for.
#pragma once

#include "engine/base/str.h"

// A table of them ends with one that has no name.
typedef struct {
    const char *name;
    unsigned value;     // an enum's
    const void *record; // or else a row of some other table
    bool is_alias;      // it is accepted, but not offered
    const char *note;   // for the log, after the name; or NULL
} OptionChoice;

#define CHOICE(text, number)                                                                       \
    { .name = (text), .value = (number) }
#define ALIAS(text, number, remark)                                                                \
    { .name = (text), .value = (number), .is_alias = true, .note = (remark) }
#define CHOICES(...) ((const OptionChoice[]){__VA_ARGS__, {0}})

// With no regard to case. The error lists the choices, and begins with `subject`.
Status choice_find(const OptionChoice *choices, const char *subject, const char *name,
                   OptionChoice *found, Error *error);

// Appends those that are offered, as "a, b or c".
void choice_list(const OptionChoice *choices, Buffer *out);

// Appends one name of such a list.
void choice_list_name(Buffer *out, const char *name, size_t index, size_t count);
