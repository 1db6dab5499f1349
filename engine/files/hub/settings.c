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

static bool is_true(const char *value) {
    return value && (!strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
                     !strcasecmp(value, "true"));
}

// `chosen` if that is set, and otherwise `name` in the Hugging Face home folder.
static char *path_or_default(const char *chosen, const char *name) {
    if (chosen)
        return path_expand(chosen);
    const char *home = getenv_or("HF_HOME", NULL),
               *caches = getenv_or("XDG_CACHE_HOME", "~/.cache");
    AUTO_FREE char *path =
        home ? mem_format("%s/%s", home, name) : mem_format("%s/huggingface/%s", caches, name);
    return path_expand(path);
}

static Status read_timeout(const char *name, long *seconds, Error *error) {
    const char *text = getenv_or(name, NULL);
    char *end = NULL;
    const double value = text ? strtod(text, &end) : DEFAULT_TIMEOUT_SECONDS;
    if (!(value > 0) || (end && *end))
        return FAIL(error, STATUS_INVALID, "%s is \"%.40s\"; set it to a number of seconds above 0",
                    name, text);
    *seconds = lround(ceil(fmin(value, MAX_TIMEOUT_SECONDS)));
    return STATUS_OK;
}

static Status read_endpoint(HubSettings *settings, Error *error) {
    Str url = str_from(getenv_or("HF_ENDPOINT", "https://huggingface.co"));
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
        text = str_rest(text, 1);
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
    if (settings->offline || is_true(getenv_or("HF_HUB_DISABLE_IMPLICIT_TOKEN", NULL)))
        return;
    const char *token = getenv_or("HF_TOKEN", getenv_or("HUGGING_FACE_HUB_TOKEN", NULL));
    AUTO_FREE char *path = path_or_default(getenv_or("HF_TOKEN_PATH", NULL), "token");
    AUTO(buffer_free) Buffer text = {0};
    Error error;
    Status status = STATUS_OK;
    if (token)
        status = take_token(settings, str_from(token), "HF_TOKEN", &error);
    else if (file_exists(path) &&
             (status = file_read(path, MAX_TOKEN_BYTES, &text, &error)) == STATUS_OK)
        status = take_token(settings, buffer_str(&text), path, &error);
    if (status != STATUS_OK)
        log_warning("going on without a token: %s", error.message);
}

Status hub_settings_read(HubSettings *settings, Error *error) {
    *settings = (HubSettings){
        .cache = path_or_default(
            getenv_or("HF_HUB_CACHE", getenv_or("HUGGINGFACE_HUB_CACHE", NULL)), "hub"),
        .ca_file = path_expand(getenv_or(
            "REQUESTS_CA_BUNDLE", getenv_or("CURL_CA_BUNDLE", getenv_or("SSL_CERT_FILE", NULL)))),
        .ca_folder = path_expand(getenv_or("SSL_CERT_DIR", NULL)),
        .offline = is_true(getenv_or("HF_HUB_OFFLINE", getenv_or("TRANSFORMERS_OFFLINE", NULL))),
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
