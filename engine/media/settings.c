#include "engine/media/settings.h"

#include <string.h>

#include "engine/base/sizes.h"

enum {
    LOW_DETAIL_PIXELS = 512 * 512,
    LEAST_RESIZED_TOKENS = 4, // as in qwen-vl-utils
};

typedef struct {
    const char *key, *only;
} Fixed;

// The members that an object may have. Each list ends with NULL.
typedef struct {
    const char *free[24]; // those that are read elsewhere, or have no bearing on the pixels
    Fixed fixed[8];       // and those that may have just one value
} Members;

static const Members processor_members = {
    .free = {"min_pixels", "max_pixels", "size", "do_resize", "images_kwargs",
             // For video and audio.
             "audio_kwargs", "do_sample_frames", "fps", "max_frames", "min_frames", "num_frames",
             "return_metadata", "use_audio_in_video", "video_metadata", "videos_kwargs",
             // How Python does the work.
             "device", "disable_grouping", "return_tensors", "use_fast"},
    .fixed = {{"do_convert_rgb", "true"},
              {"do_normalize", "true"},
              {"do_rescale", "true"},
              {"resample", "3"}, // Pillow's bicubic filter
              {"truncation", "false"}},
};
static const Members size_members = {.free = {"shortest_edge", "longest_edge"}};
static const Members media_members = {.free = {"image", "video", "audio"}};
static const Members image_io_members = {{"rgba_background_color"}, {{"image_mode", "\"RGB\""}}};

static bool is_written_as(const Json *value, const char *text) {
    AUTO(buffer_free) Buffer written = {0};
    json_write(&written, value);
    return str_is(buffer_str(&written), text);
}

// `name` is the object's, for an error.
static Status check_members(const Json *object, const char *name, const Members *known,
                            Error *error) {
    if (object && json_type(object) != JSON_OBJECT)
        return FAIL(error, STATUS_INVALID, "%s is not a JSON object; give one", name);
    JSON_FOR_EACH (value, object) {
        const char *key = json_key(value).data;
        if (json_type(value) == JSON_NULL || is_among(key, known->free))
            continue;
        const Fixed *fixed = known->fixed;
        while (fixed->key && strcmp(key, fixed->key) != 0)
            fixed++;
        if (!fixed->key)
            return FAIL(error, STATUS_UNSUPPORTED, "%.60s is not supported; leave it out", key);
        if (!is_written_as(value, fixed->only))
            return FAIL(error, STATUS_UNSUPPORTED, "%s can only be %s; leave it out", key,
                        fixed->only);
    }
    return STATUS_OK;
}

static Status read_processor_level(const Json *object, const char *name, ImageSettings *settings,
                                   Error *error) {
    TRY(check_members(object, name, &processor_members, error));
    TRY(check_members(json_get(object, "size"), "size", &size_members, error));
    const Json *resizes = json_get(object, "do_resize");
    if (resizes && json_type(resizes) != JSON_BOOL)
        return FAIL(error, STATUS_INVALID, "do_resize is no switch; give true or false");
    settings->keeps_size = resizes ? !json_is_true(resizes) : settings->keeps_size;
    return size_rule_read(object, &settings->size, error);
}

Status settings_read_processor_kwargs(const Json *object, ImageSettings *settings, Error *error) {
    TRY(read_processor_level(object, "it", settings, error));
    return read_processor_level(json_get(object, "images_kwargs"), "images_kwargs", settings,
                                error);
}

Status settings_read_media_io_kwargs(const Json *object, ImageSettings *settings, Error *error) {
    const Json *image = json_get(object, "image");
    TRY(check_members(object, "it", &media_members, error));
    TRY(check_members(image, "image", &image_io_members, error));
    const Json *colour = json_get(image, "rgba_background_color"), *item = json_first(colour);
    for (int c = 0; colour && c < RGB; c++, item = json_next(item)) {
        int64_t value;
        if (json_count(colour) != RGB || !json_to_int64(item, &value) || value < 0 || value > 255)
            return FAIL(error, STATUS_INVALID,
                        "image.rgba_background_color is no colour; write it like [255, 255, 255]");
        settings->decoding.background[c] = (uint8_t)value;
    }
    return STATUS_OK;
}

static Status read_part(const Json *part, ImageSettings *settings, Error *error) {
    const Json *width = json_get(part, "resized_width"), *height = json_get(part, "resized_height");
    int64_t sides[2];
    if (width || height) {
        if (!json_to_int64(width, &sides[0]) || !json_to_int64(height, &sides[1]) ||
            MIN(sides[0], sides[1]) < 1 || MAX(sides[0], sides[1]) > MAX_PIXELS)
            return FAIL(error, STATUS_INVALID,
                        "resized_width and resized_height are no size; give both, in pixels");
        settings->resized = (Extent){(int)sides[0], (int)sides[1]};
    }
    return size_rule_read(part, &settings->size, error);
}

Status settings_read_source(const ImageSource *source, ImageSettings *settings, Error *error) {
    if (source->detail == DETAIL_ORIGINAL)
        settings->size.max_pixels = settings->most_pixels;
    TRY(error_within("mm_processor_kwargs",
                     settings_read_processor_kwargs(source->processor_kwargs, settings, error),
                     error));
    TRY(error_within("media_io_kwargs",
                     settings_read_media_io_kwargs(source->media_io_kwargs, settings, error),
                     error));
    if (source->detail == DETAIL_LOW)
        settings->size = size_rule_no_larger(settings->size, LOW_DETAIL_PIXELS);
    TRY(read_part(source->part, settings, error));
    return read_part(json_get(source->part, "image_url"), settings, error);
}

Status settings_choose_size(const ImageSettings *settings, Extent extent, Extent *chosen,
                            Error *error) {
    const int step = settings->size.step, most_pixels = settings->most_pixels;
    const char *cause = "max_pixels or min_pixels";
    SizeRule rule = settings->size;
    if (settings->resized.width > 0) {
        cause = "resized_width and resized_height";
        extent = settings->resized;
        rule = (SizeRule){step, LEAST_RESIZED_TOKENS * step * step, UNREACHED_PIXELS};
    } else if (settings->keeps_size) {
        if (extent.width % step != 0 || extent.height % step != 0)
            return FAIL(error, STATUS_INVALID,
                        "do_resize is false, and the image's %d x %d pixels are not multiples of "
                        "%d; resize it, or leave do_resize out",
                        extent.width, extent.height, step);
        cause = "do_resize";
        rule = (SizeRule){step, 1, UNREACHED_PIXELS};
    }
    TRY(resize_choose(extent, rule, chosen, error));
    if (rule.max_pixels > most_pixels && extent_area(*chosen) > (size_t)most_pixels)
        return FAIL(error, STATUS_INVALID,
                    "by %s the image would have %d x %d pixels, and this server's limit is %d in "
                    "all; ask for fewer, or raise the image's width and height in "
                    "--limit-mm-per-prompt",
                    cause, chosen->width, chosen->height, most_pixels);
    return STATUS_OK;
}
