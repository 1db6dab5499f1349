// The GGUF files that accompany a model, as far as their names tell. The paths in one call are all
// relative to one folder, or to the top of one repository.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    SIDECAR_NONE,
    SIDECAR_MMPROJ, // the vision tower: "mmproj" anywhere in the file's name
    SIDECAR_MTP,    // the MTP head: mtp-*.gguf
    SIDECAR_UNUSED, // llama.cpp's other draft models: dflash-*, dspark-* and eagle3-*
} SidecarKind;

SidecarKind sidecar_kind(const char *path);

// Moves the paths that may be `model`'s sidecar of this kind to the front, best first, and returns
// their number. They are in the model's folder or above it, or in a folder named MTP in one of
// those. Best is one that is named for the model, then one that names none, then the nearest, and
// then the precision that suits.
size_t sidecars_rank(const char *model, SidecarKind kind, char **paths, size_t count);

// As mmproj-NAME-F16.gguf and NAME.mmproj-f16.gguf are for NAME-Q4_K_M.gguf.
bool sidecar_is_named_for(const char *path, const char *model);

// As mmproj-F16.gguf.
bool sidecar_names_no_model(const char *path);
