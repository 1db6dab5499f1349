// Reads typed, bounded fields from a JSON object. The first failure sticks, and later reads give a
// harmless value, so a caller can read many fields and check once.
#pragma once

#include "engine/base/json.h"

typedef struct {
    const Json *objects[9]; // a key is looked up in each in turn; any may be NULL
    Status status;
    Error *error;
} Fields;

// As a fallback: the field must be present.
enum {
    REQUIRED = -1
};

// NULL if the field is missing or null.
const Json *field(const Fields *fields, const char *key);

// From 1 to `most`.
int field_count(Fields *fields, const char *key, int fallback, int most);

// A count that is a multiple of the kernels' vector width.
int field_width(Fields *fields, const char *key, int fallback, int most);

double field_number(Fields *fields, const char *key, double fallback, double least, double most);
bool field_flag(Fields *fields, const char *key, bool fallback);
const char *field_text(Fields *fields, const char *key, const char *fallback);

// Records a failure, unless there is one already.
void fields_fail(Fields *fields, Status status, const char *format, ...) PRINTF_LIKE(3, 4);
