// The images of a prompt.
#pragma once

#include "engine/base/json.h"

// Macros, since the help text quotes them.
#define DEFAULT_MOST_IMAGES 100
#define DEFAULT_MAX_PIXELS 1048576 // the large tower then costs as much as its tokens' prefill
#define DEFAULT_IMAGE_CACHE_GIB 0.5

// A part of EngineOptions.
typedef struct {
    bool language_model_only;
    const char *mmproj; // a path
    const Json *limit_mm_per_prompt, *mm_processor_kwargs, *media_io_kwargs;
    float mm_processor_cache_gb;
    bool has_cache_size; // or else that is the default
    Words allowed_media_domains;
} ImageOptions;

enum {
    MAX_IMAGE_FILE_BYTES = 32 << 20
};

// OpenAI's word for how large an image is to be.
typedef enum {
    DETAIL_AUTO,
    DETAIL_LOW,
    DETAIL_ORIGINAL, // as large as the engine allows
} ImageDetail;

// A JPEG, PNG or WebP file.
typedef struct {
    Str text; // its bytes, or a data:, http: or https: URL
    bool is_url;

    // These override the flags. Each may be NULL.
    const Json *processor_kwargs, *media_io_kwargs; // as the flags of those names
    const Json *part; // of a message, which may have sizes for this image alone
    ImageDetail detail;

    // Asked now and then, unless it is NULL. The work is given up once it says no.
    bool (*is_wanted)(void *context);
    void *context;
} ImageSource;

// Those of one prompt, in order, decoded and resized. A zeroed ImageList is empty and ready.
typedef struct {
    struct Image **items;
    size_t count, capacity;
    size_t tokens;
    double seconds; // that they have taken, which is limited
} ImageList;

typedef struct {
    uint64_t queries, hits; // images that a prompt needed, and those that needed no new encoding
    uint64_t encoded;
    double seconds; // spent encoding
    size_t bytes;   // of embeddings in memory
} ImageStats;
