#include "engine/load/config/fields.h"

#include <stdarg.h>
#include <stdio.h>

#include "engine/kernel/kernel.h"

void fields_fail(Fields *fields, Status status, const char *format, ...) {
    if (fields->status != STATUS_OK)
        return;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(fields->error, format, arguments);
    va_end(arguments);
    fields->status = status;
}

const Json *field(const Fields *fields, const char *key) {
    const Json *value = NULL;
    for (size_t i = 0; i < COUNT_OF(fields->objects) && !value; i++)
        value = json_get(fields->objects[i], key);
    return value;
}

static void reject(Fields *fields, const char *key, const char *wanted) {
    const Json *value = field(fields, key);
    AUTO(buffer_free) Buffer found = {0};
    if (value)
        json_write(&found, value);
    fields_fail(fields, STATUS_INVALID, "%s is %.60s; it must be %s", key,
                value ? found.data : "missing", wanted);
}

static int read_multiple(Fields *fields, const char *key, int fallback, int step, int most) {
    const Json *value = field(fields, key);
    int64_t count = fallback;
    if ((!value || json_to_int64(value, &count)) && count >= step && count <= most &&
        count % step == 0)
        return (int)count;

    char wanted[64];
    if (step == 1)
        snprintf(wanted, sizeof wanted, "a whole number from 1 to %d", most);
    else
        snprintf(wanted, sizeof wanted, "a multiple of %d, up to %d", step, most);
    reject(fields, key, wanted);
    return step;
}

int field_count(Fields *fields, const char *key, int fallback, int most) {
    return read_multiple(fields, key, fallback, 1, most);
}

int field_width(Fields *fields, const char *key, int fallback, int most) {
    return read_multiple(fields, key, fallback, VECTOR_STEP, most);
}

double field_number(Fields *fields, const char *key, double fallback, double least, double most) {
    const Json *value = field(fields, key);
    double number = fallback;
    if ((!value || json_to_double(value, &number)) && number >= least && number <= most)
        return number;

    char wanted[64];
    snprintf(wanted, sizeof wanted, "a number from %g to %g", least, most);
    reject(fields, key, wanted);
    return most;
}

bool field_flag(Fields *fields, const char *key, bool fallback) {
    const Json *value = field(fields, key);
    if (json_type(value) == JSON_BOOL)
        return json_is_true(value);
    if (value)
        reject(fields, key, "true or false");
    return fallback;
}

const char *field_text(Fields *fields, const char *key, const char *fallback) {
    const Json *value = field(fields, key);
    if (json_type(value) == JSON_STRING)
        return json_string(value).data;
    if (value)
        reject(fields, key, "a string");
    return fallback;
}
