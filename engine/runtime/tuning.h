// A tuning profile: the values that beat their defaults on one CPU and tier. docs/formats.md has
// the file's format.
#pragma once

#include "engine/runtime/knobs.h"
#include "engine/types/options.h"
#include "numa/probe.h"

typedef struct {
    char cpu[4 * SETTING_SIZE];
    const Tier *tier;
    int values[KNOB_COUNT]; // or NO_VALUE
} Tuning;

// For this CPU, with no values.
Tuning tuning_empty(const Tier *tier);

Status tuning_read(const char *path, Tuning *tuning, Error *error);

// Makes the file's folder, and fails if tuning_save would.
Status tuning_prepare_save(const char *path, Error *error);

// A reader sees the whole of the old file, or of the new.
Status tuning_save(const Tuning *tuning, const char *path, Error *error);

// The tier's defaults, under the options' profile if it suits, under their flags. Logs what the
// profile changes.
Status tuning_resolve(const EngineOptions *options, const Tier *tier, Setup *setup, Error *error);

// Where `tessera tune` saves by default, or NULL if there is no such place. The caller frees it.
char *tuning_default_path(void);

// The profile that applies when none is named, or NULL. The caller frees it.
char *tuning_find(void);

// Warns if `path` is the machine's profile, and its folder is closed to other users.
void tuning_warn_if_hidden(const char *path);
