// The environment variables that huggingface_hub reads, with its defaults and order of precedence.
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"

// Owns its strings.
typedef struct {
    char *cache;
    char *endpoint;            // without a trailing slash
    char *token;               // may be NULL; safe to put in a header
    char *ca_file, *ca_folder; // NULL for libcurl's own
    bool offline;
    long query_timeout_seconds, download_timeout_seconds; // of silence, not of a whole transfer
} HubSettings;

// Free `settings` even on failure.
Status hub_settings_read(HubSettings *settings, Error *error);
void hub_settings_free(HubSettings *settings);
