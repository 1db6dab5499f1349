// Reads OpenTelemetry's OTEL_* variables. As its specification has it, an empty one is unset.
#pragma once

#include "engine/base/str.h"

// OTEL_EXPORTER_OTLP_TRACES_<suffix> if that is set, and else the same without TRACES_.
typedef struct {
    char text[64];
} OtelName;
OtelName otel_exporter_name(const char *suffix);

// Leaves `*number` as it is if the variable is unset.
Status otel_number(const char *name, double least, double most, double *number, Error *error);

// Of a list like "a=1,b=x%20y". `add` gets each pair decoded. No error quotes the list.
Status otel_pairs(const char *name, void (*add)(void *context, const char *key, const char *value),
                  void *context, Error *error);
