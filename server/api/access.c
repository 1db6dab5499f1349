#include "server/api/access.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>
#include <strings.h>

#include "engine/base/memory.h"

// Keys are compared by their digests, which hides their lengths too.
static KeyDigest digest_of(const char *text) {
    const Str key = str_trim(str_from(text));
    KeyDigest digest;
    SHA256((const uint8_t *)key.data, key.size, digest.bytes);
    return digest;
}

// As a shell, Compose, Kubernetes or a template would have replaced it.
static bool is_placeholder(Str key) {
    const bool is_bare_name =
        key.size > 1 && key.data[0] == '$' && !isdigit((uint8_t)key.data[1]) &&
        strspn(key.data + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == key.size - 1;
    return is_bare_name || (strstr(key.data, "${") && str_ends_with(key, STR("}"))) ||
           (str_starts_with(key, STR("$(")) && str_ends_with(key, STR(")"))) ||
           (str_starts_with(key, STR("{{")) && str_ends_with(key, STR("}}")));
}

Status access_check_key(const char *text, Error *error) {
    const Str key = str_trim(str_from(text));
    if (key.size == 0 || str_is(key, "\"\"") || str_is(key, "''"))
        return FAIL(error, STATUS_INVALID,
                    "the API key is empty; give one, or remove the setting to let anyone in");
    for (size_t i = 0; i < key.size; i++)
        if (key.data[i] < ' ' || key.data[i] > '~')
            return FAIL(error, STATUS_INVALID,
                        "character %zu of the API key cannot be sent in a header; use printable "
                        "ASCII",
                        i + 1);
    if (is_placeholder(key))
        return FAIL(error, STATUS_INVALID,
                    "the API key is the name of a variable, and not its value; give the key "
                    "itself, or in a config file just ${NAME}");
    if (str_starts_with(key, STR("[")) && str_ends_with(key, STR("]")))
        return FAIL(error, STATUS_INVALID,
                    "the API key is a list in one string; give each key as a value of its own");
    return STATUS_OK;
}

static Status parse_list(const char *flag, const char *text, Json **list, Error *error) {
    bool valid =
        json_parse(str_from(text), list, error) == STATUS_OK && json_type(*list) == JSON_ARRAY;
    JSON_FOR_EACH (item, valid ? *list : NULL)
        valid &= json_string(item).size > 0;
    if (!valid)
        return FAIL(error, STATUS_INVALID,
                    "%s is not a JSON list of strings; write it like '[\"*\"]'", flag);
    return STATUS_OK;
}

Status access_init(Access *access, const AccessOptions *options, Error *error) {
    *access = (Access){.keys = mem_alloc(options->key_count, sizeof *access->keys),
                       .allow_credentials = options->allow_credentials};
    for (size_t i = 0; i < options->key_count; i++)
        access->keys[access->key_count++] = digest_of(options->keys[i]);

    const char *any = "[\"*\"]";
    TRY(parse_list("--allowed-methods", options->allowed_methods ? options->allowed_methods : any,
                   &access->methods, error));
    TRY(parse_list("--allowed-headers", options->allowed_headers ? options->allowed_headers : any,
                   &access->headers, error));
    return parse_list("--allowed-origins",
                      options->allowed_origins ? options->allowed_origins : "[]", &access->origins,
                      error);
}

void access_free(Access *access) {
    free(access->keys);
    json_free(&access->origins);
    json_free(&access->methods);
    json_free(&access->headers);
}

static bool is_key(const Access *access, const char *offered) {
    const KeyDigest digest = digest_of(offered);
    bool found = false;
    for (size_t i = 0; i < access->key_count; i++)
        found |= CRYPTO_memcmp(&digest, &access->keys[i], sizeof digest) == 0;
    return found;
}

bool access_is_granted(const Access *access, const HttpExchange *http) {
    static const char scheme[] = "Bearer ";
    if (access->key_count == 0)
        return true;
    const char *authorization = http_header(http, "Authorization");
    const bool is_bearer = strncasecmp(authorization, scheme, strlen(scheme)) == 0;
    return is_key(access, is_bearer ? authorization + strlen(scheme) : "") ||
           is_key(access, http_header(http, "X-Api-Key"));
}

static bool lists(const Json *list, Str name) {
    JSON_FOR_EACH (item, list) {
        const Str entry = json_string(item);
        if (str_is(entry, "*") ||
            (entry.size == name.size && strncasecmp(entry.data, name.data, name.size) == 0))
            return true;
    }
    return false;
}

static bool origin_is_allowed(const Access *access, const HttpExchange *http) {
    const Str origin = str_from(http_header(http, "Origin"));
    return origin.size > 0 && lists(access->origins, origin);
}

void access_add_cors_headers(const Access *access, HttpExchange *http) {
    if (json_first(access->origins))
        http_add_header(http, "Vary", "Origin");
    if (!origin_is_allowed(access, http))
        return;
    const bool any = lists(access->origins, STR("*")) && !access->allow_credentials;
    http_add_header(http, "Access-Control-Allow-Origin", any ? "*" : http_header(http, "Origin"));
    http_add_header(http, "Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
    if (access->allow_credentials)
        http_add_header(http, "Access-Control-Allow-Credentials", "true");
}

// `names` are parted by commas. A browser asks about Content-Type only because ours is JSON.
static bool headers_are_allowed(const Access *access, const char *names) {
    while (*(names += strspn(names, ", "))) {
        const Str name = {names, strcspn(names, ", ")};
        if (!str_is(name, "content-type") && !lists(access->headers, name))
            return false;
        names += name.size;
    }
    return true;
}

bool access_answer_preflight(const Access *access, HttpExchange *http) {
    const char *method = http_header(http, "Access-Control-Request-Method");
    const char *headers = http_header(http, "Access-Control-Request-Headers");
    if (strcmp(http_method(http), "OPTIONS") != 0 || !*method || !origin_is_allowed(access, http) ||
        !lists(access->methods, str_from(method)) || !headers_are_allowed(access, headers))
        return false;
    http_add_header(http, "Access-Control-Allow-Methods", method);
    http_add_header(http, "Access-Control-Allow-Headers", headers);
    http_add_header(http, "Access-Control-Max-Age", "600");
    http_respond(http, 200, "text/plain", STR(""));
    return true;
}
