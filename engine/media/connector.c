#include "engine/media/connector.h"

#include "engine/base/account.h"
#include "engine/base/clock.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"

enum {
    DEFAULT_FETCH_SECONDS = 10,
    MOST_PROMPT_SECONDS = 60, // for all of a prompt's images, unless one fetch may take longer
    MOST_DECODERS = 4,
    BUDGET_PER_DECODER = 1 << 30, // so that photos wait their turn, and are not refused
};

// vLLM sizes its memory by these.
static Status read_largest(MediaConnector *connector, const Json *image, Error *error) {
    const Json *width = json_get(image, "width"), *height = json_get(image, "height");
    int64_t across, down;
    if (!width && !height)
        return STATUS_OK;
    if (!json_to_int64(width ? width : height, &across) ||
        !json_to_int64(height ? height : width, &down) || MIN(across, down) < 1 ||
        across > MAX_PIXELS / down)
        return FAIL(error, STATUS_INVALID,
                    "image.width and image.height are no size; give up to %d pixels in all",
                    MAX_PIXELS);
    connector->settings.most_pixels = (int)(across * down);
    connector->has_set_limit = true;
    return STATUS_OK;
}

static Status read_limit(MediaConnector *connector, const Json *object, Error *error) {
    JSON_FOR_EACH (member, object) {
        const Str key = json_key(member);
        if (!STR_IS_ANY(key, "image", "video", "audio"))
            return FAIL(error, STATUS_INVALID, "%.40s is unknown; use image, video or audio",
                        key.data);
    }
    const Json *image = json_get(object, "image");
    const Json *count = json_type(image) == JSON_OBJECT ? json_get(image, "count") : image;
    int64_t most = connector->most_images;
    if (count && (!json_to_int64(count, &most) || most < 0))
        return FAIL(error, STATUS_INVALID, "image must be a count; write it like '{\"image\": 4}'");
    connector->most_images = (int)MIN(most, INT32_MAX);
    return read_largest(connector, image, error);
}

static Status check_sizes(MediaConnector *connector, const Json *object, Error *error) {
    TRY(settings_read_processor_kwargs(object, &connector->settings, error));
    if (connector->settings.size.min_pixels > MAX_PIXELS)
        return FAIL(error, STATUS_INVALID, "min_pixels is above the limit of %d; lower it",
                    MAX_PIXELS);
    return STATUS_OK;
}

static Status read_fetch_policy(MediaConnector *connector, Words hosts, Error *error) {
    const char *timeout = getenv_or("VLLM_IMAGE_FETCH_TIMEOUT", NULL);
    const double seconds = timeout ? strtod(timeout, NULL) : DEFAULT_FETCH_SECONDS;
    if (!(seconds > 0 && seconds <= 3600))
        return FAIL(error, STATUS_INVALID,
                    "VLLM_IMAGE_FETCH_TIMEOUT is out of range; give seconds, up to 3600");
    connector->fetching = (FetchPolicy){MAX_IMAGE_FILE_BYTES, seconds, .hosts = hosts};
    return STATUS_OK;
}

Status media_connector_open(MediaConnector *connector, const ImageOptions *options, Error *error) {
    *connector = (MediaConnector){.most_images = DEFAULT_MOST_IMAGES,
                                  .processor_kwargs = options->mm_processor_kwargs,
                                  .settings.decoding = {MAX_PIXELS, .background = {255, 255, 255}}};
    sem_init(&connector->decoders, false, 1);
    TRY(error_within("--limit-mm-per-prompt",
                     read_limit(connector, options->limit_mm_per_prompt, error), error));
    TRY(error_within(
        "--media-io-kwargs",
        settings_read_media_io_kwargs(options->media_io_kwargs, &connector->settings, error),
        error));
    TRY(error_within("--mm-processor-kwargs",
                     check_sizes(connector, options->mm_processor_kwargs, error), error));
    return read_fetch_policy(connector, options->allowed_media_domains, error);
}

void media_connector_close(MediaConnector *connector) {
    sem_destroy(&connector->decoders);
}

void media_connector_set_size(MediaConnector *connector, SizeRule model) {
    Error unused; // media_connector_open has checked them
    ImageSettings *settings = &connector->settings;
    const SizeRule usual = size_rule_no_larger(model, DEFAULT_MAX_PIXELS);
    settings->size = usual;
    settings_read_processor_kwargs(connector->processor_kwargs, settings, &unused);
    // A max_pixels that no file can reach says only that nothing is to be scaled down.
    const SizeRule size = settings->size;
    const int needed =
        size.max_pixels <= MAX_PIXELS ? size.max_pixels : MAX(usual.max_pixels, size.min_pixels);
    settings->most_pixels = MAX(settings->most_pixels, needed);
}

void media_connector_set_budget(MediaConnector *connector, size_t request_bytes) {
    for (size_t i = 1; i < MIN(request_bytes / BUDGET_PER_DECODER, MOST_DECODERS); i++)
        sem_post(&connector->decoders);
}

// The work on one image.
typedef struct {
    MediaConnector *connector;
    const ImageSource *source;
    double deadline;
    Buffer body; // of its URL
} Arrival;

static Status may_go_on(void *context, Error *error) {
    Arrival *arrival = context;
    const ImageSource *source = arrival->source;
    if (source->is_wanted && !source->is_wanted(source->context))
        return FAIL(error, STATUS_INVALID, "the image is no longer wanted");
    if (clock_seconds() > arrival->deadline)
        return FAIL(error, STATUS_INVALID,
                    "the images take too long to fetch and decode; send fewer or smaller ones");
    return STATUS_OK;
}

static Status wait_for_decoder(Arrival *arrival, Error *error) {
    for (;;) {
        TRY(may_go_on(arrival, error));
        struct timespec soon;
        clock_gettime(CLOCK_REALTIME, &soon);
        soon.tv_sec++;
        if (sem_timedwait(&arrival->connector->decoders, &soon) == 0)
            return STATUS_OK;
    }
}

static Status decode_and_resize(Arrival *arrival, Str file, const ImageSettings *settings,
                                Pixels *pixels, Error *error) {
    TRY(may_go_on(arrival, error));
    TRY(image_decode(file, &settings->decoding, pixels, error));
    Extent extent;
    TRY(settings_choose_size(settings, pixels->extent, &extent, error));
    const Extent halfway = {extent.width, pixels->extent.height};
    TRY(mem_claim((extent_area(halfway) + extent_area(extent)) * RGB, error));
    resize(pixels, extent);
    return STATUS_OK;
}

static Status prepare_pixels(Arrival *arrival, const ImageSettings *settings, Pixels *pixels,
                             Error *error) {
    MediaConnector *connector = arrival->connector;
    const ImageSource *source = arrival->source;
    FetchPolicy fetching = connector->fetching;
    fetching.may_go_on = may_go_on;
    fetching.context = arrival;
    if (source->is_url)
        TRY(fetch_url(source->text, &fetching, &arrival->body, error));
    const Str file = source->is_url ? buffer_str(&arrival->body) : source->text;

    TRY(wait_for_decoder(arrival, error));
    const size_t before = mem_held();
    const Status status = decode_and_resize(arrival, file, settings, pixels, error);
    mem_release(mem_held() - before - extent_area(pixels->extent) * RGB);
    sem_post(&connector->decoders);
    return status;
}

static Status read_pixels(MediaConnector *connector, const ImageSource *source, double deadline,
                          Pixels *pixels, Error *error) {
    ImageSettings settings = connector->settings;
    TRY(settings_read_source(source, &settings, error));

    Arrival arrival = {connector, source, .deadline = deadline};
    const Status status = prepare_pixels(&arrival, &settings, pixels, error);
    mem_release(arrival.body.size);
    buffer_free(&arrival.body);
    return status;
}

// Takes the pixels.
static Image *create_image(MediaConnector *connector, Pixels pixels) {
    const Extent extent = pixels.extent;
    const int step = connector->settings.size.step;
    const Str parts[] = {{(const char *)&connector->tower_hash, sizeof connector->tower_hash},
                         {(const char *)&extent, sizeof extent},
                         {(const char *)pixels.data, extent_area(extent) * RGB}};
    Image *image = mem_alloc(1, sizeof *image);
    image->pixels = pixels;
    image->grid = (Extent){extent.width / step, extent.height / step};
    image->digest = digest_of(parts, COUNT_OF(parts));
    return image_hold(image);
}

Status media_connector_add(MediaConnector *connector, const ImageSource *source, ImageList *images,
                           Error *error) {
    if (images->count >= (size_t)connector->most_images)
        return FAIL(error, STATUS_INVALID,
                    "At most %d image(s) may be provided in one prompt; send fewer, or raise "
                    "--limit-mm-per-prompt",
                    connector->most_images);
    const double start = clock_seconds();
    const double left = MAX(MOST_PROMPT_SECONDS, connector->fetching.seconds) - images->seconds;
    Pixels pixels = {0};
    const Status status = read_pixels(connector, source, start + left, &pixels, error);
    images->seconds += clock_seconds() - start;
    if (status != STATUS_OK) {
        free(pixels.data);
        return status;
    }
    Image *image = create_image(connector, pixels);
    ARRAY_PUSH(images->items, images->count, images->capacity, image);
    images->tokens += image_tokens(image);
    return STATUS_OK;
}
