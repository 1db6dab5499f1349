#include "engine/files/hub/settings.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/path.h"
#include "engine/base/utf8.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 10,
    MAX_TIMEOUT_SECONDS = 12 * 3600, // people write huge values for "never"; libcurl refuses them
    MAX_TOKEN_BYTES = 16 << 10,
};

// The value of the first of these variables that is set and not empty, or NULL.
#define VARIABLE(...) first_set((const char *[]){__VA_ARGS__, NULL})

static const char *first_set(const char *const *names) {
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && *value)
            return value;
    }
    return NULL;
}

static bool is_true(const char *value) {
    return value && (!strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
                     !strcasecmp(value, "true"));
}

// `chosen` if that is set, and otherwise `name` in the Hugging Face home folder.
static char *path_or_default(const char *chosen, const char *name) {
    if (chosen)
        return path_expand(chosen);
    const char *home = VARIABLE("HF_HOME"), *caches = VARIABLE("XDG_CACHE_HOME");
    char *path = home ? mem_format("%s/%s", home, name)
                      : mem_format("%s/huggingface/%s", caches ? caches : "~/.cache", name);
    char *expanded = path_expand(path);
    free(path);
    return expanded;
}

static Status read_timeout(const char *name, long *seconds, Error *error) {
    const char *text = VARIABLE(name);
    char *end = NULL;
    const double value = text ? strtod(text, &end) : DEFAULT_TIMEOUT_SECONDS;
    if (!(value > 0) || (end && *end))
        return FAIL(error, STATUS_INVALID, "%s is \"%.40s\"; set it to a number of seconds above 0",
                    name, text);
    *seconds = lround(ceil(fmin(value, MAX_TIMEOUT_SECONDS)));
    return STATUS_OK;
}

static Status read_endpoint(HubSettings *settings, Error *error) {
    const char *chosen = VARIABLE("HF_ENDPOINT");
    Str url = str_from(chosen ? chosen : "https://huggingface.co");
    while (str_ends_with(url, STR("/")))
        url.size--;
    if (!str_starts_with(url, STR("https://")) && !str_starts_with(url, STR("http://")))
        return FAIL(error, STATUS_INVALID,
                    "HF_ENDPOINT is not a URL; start it with https:// or http://, or unset it");
    settings->endpoint = mem_format("%.*s", STR_ARG(url));
    return STATUS_OK;
}

static Status take_token(HubSettings *settings, Str text, const char *source, Error *error) {
    text = utf8_skip_bom(text);
    while (text.size > 0 && isspace((uint8_t)text.data[0]))
        text = str_slice(text, 1, text.size);
    while (text.size > 0 && isspace((uint8_t)text.data[text.size - 1]))
        text.size--;
    for (size_t i = 0; i < text.size; i++)
        if (!isgraph((uint8_t)text.data[i]))
            return FAIL(error, STATUS_INVALID,
                        "the token in %s holds a space or a control character; copy it again",
                        source);
    settings->token = text.size > 0 ? mem_format("%.*s", STR_ARG(text)) : NULL;
    return STATUS_OK;
}

// Public models need none, so one that cannot be used stops nothing.
static void read_token(HubSettings *settings) {
    if (settings->offline || is_true(VARIABLE("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
        return;
    const char *token = VARIABLE("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    char *path = path_or_default(VARIABLE("HF_TOKEN_PATH"), "token");
    Buffer text = {0};
    Error error;
    Status status = STATUS_OK;
    if (token)
        status = take_token(settings, str_from(token), "HF_TOKEN", &error);
    else if (file_exists(path) &&
             (status = file_read(path, MAX_TOKEN_BYTES, &text, &error)) == STATUS_OK)
        status = take_token(settings, buffer_str(&text), path, &error);
    if (status != STATUS_OK)
        log_warning("going on without a token: %s", error.message);
    buffer_free(&text);
    free(path);
}

Status hub_settings_read(HubSettings *settings, Error *error) {
    *settings = (HubSettings){
        .cache = path_or_default(VARIABLE("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub"),
        .ca_file = path_expand(VARIABLE("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")),
        .ca_folder = path_expand(VARIABLE("SSL_CERT_DIR")),
        .offline = is_true(VARIABLE("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
    };
    if (!settings->cache || !*settings->cache)
        return FAIL(error, STATUS_INVALID, "HF_HUB_CACHE expands to nothing; set it to a folder");
    TRY(read_timeout("HF_HUB_ETAG_TIMEOUT", &settings->query_timeout_seconds, error));
    TRY(read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", &settings->download_timeout_seconds, error));
    TRY(read_endpoint(settings, error));
    read_token(settings);
    return STATUS_OK;
}

void hub_settings_free(HubSettings *settings) {
    free(settings->cache);
    free(settings->endpoint);
    free(settings->token);
    free(settings->ca_file);
    free(settings->ca_folder);
}
