#include "server/monitor/otel_variables.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/base/utf8.h"

OtelName otel_exporter_name(const char *suffix) {
    OtelName name;
    snprintf(name.text, sizeof name.text, "OTEL_EXPORTER_OTLP_TRACES_%s", suffix);
    if (!getenv_or(name.text, NULL))
        snprintf(name.text, sizeof name.text, "OTEL_EXPORTER_OTLP_%s", suffix);
    return name;
}

Status otel_number(const char *name, double least, double most, double *number, Error *error) {
    const char *text = getenv_or(name, NULL);
    if (!text)
        return STATUS_OK;
    char *end;
    *number = strtod(text, &end);
    if (end > text && str_trim(str_from(end)).size == 0 && *number >= least && *number <= most)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "%s is '%.40s'; give a number from %g to %g", name, text,
                least, most);
}

// The caller frees it. A line break would end a header, so there are none.
static char *decode(Str encoded) {
    AUTO_FREE char *trimmed = mem_format("%.*s", STR_ARG(str_trim(encoded)));
    char *decoded = curl_easy_unescape(NULL, trimmed, 0, NULL);
    char *copy = mem_format("%s", decoded ? decoded : "");
    curl_free(decoded);
    utf8_make_printable(copy);
    return copy;
}

Status otel_pairs(const char *name, void (*add)(void *context, const char *key, const char *value),
                  void *context, Error *error) {
    for (const char *at = getenv_or(name, ""); *at; at += *at == ',') {
        const Str pair = str_trim((Str){at, strcspn(at, ",")});
        at += strcspn(at, ",");
        if (pair.size == 0)
            continue;
        const size_t equals = str_find(pair, STR("="));
        if (equals == STR_NOT_FOUND || equals == 0)
            return FAIL(error, STATUS_INVALID,
                        "%s has an item that is no pair; write it like a=1,b=x%%20y", name);
        AUTO_FREE char *key = decode(str_slice(pair, 0, equals));
        AUTO_FREE char *value = decode(str_rest(pair, equals + 1));
        add(context, key, value);
    }
    return STATUS_OK;
}
