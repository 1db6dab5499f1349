#include "server/api/access.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>
#include <strings.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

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
    const char *opening = strstr(key.data, "${");
    return is_bare_name || (opening && strchr(opening, '}')) ||
           (str_starts_with(key, STR("$(")) && str_ends_with(key, STR(")"))) ||
           (str_starts_with(key, STR("{{")) && str_ends_with(key, STR("}}")));
}

Status access_check_key(const char *text, Error *error) {
    const Str key = str_trim(str_from(text));
    if (key.size == 0 || STR_IS_ANY(key, "\"\"", "''"))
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

// What follows the scheme: the host, and maybe a port. Empty if there is no scheme, as in "null".
static Str authority_of(Str origin) {
    const size_t scheme = str_find(origin, STR("://"));
    return scheme == STR_NOT_FOUND ? STR("") : str_rest(origin, scheme + 3);
}

static Str name_of(Str authority) {
    return str_slice(authority, 0, MIN(strcspn(authority.data, ":"), authority.size));
}

// As a browser writes it: with no closing slash, and no port that the scheme implies.
static Str canonical(Str origin) {
    origin.size -= str_ends_with(origin, STR("/"));
    const Str port = str_starts_with(origin, STR("https:")) ? STR(":443") : STR(":80");
    return str_slice(origin, 0, origin.size - (str_ends_with(origin, port) ? port.size : 0));
}

// An entry that no Origin header can equal would allow nothing, without a word.
static Status check_origins(const Json *origins, Error *error) {
    JSON_FOR_EACH (item, origins) {
        const Str entry = json_string(item), authority = authority_of(canonical(entry));
        if (!STR_IS_ANY(entry, "*", "null", "file://") &&
            (authority.size == 0 || strcspn(authority.data, "/*,$ ") < authority.size))
            return FAIL(error, STATUS_INVALID,
                        "--allowed-origins has '%.200s', which is no origin; write each like "
                        "https://example.com:8443, with no path or wildcard",
                        entry.data);
    }
    return STATUS_OK;
}

Status access_init(Access *access, const AccessOptions *options, Error *error) {
    *access = (Access){.keys = mem_alloc(options->keys.count, sizeof *access->keys),
                       .origins = options->allowed_origins,
                       .methods = options->allowed_methods,
                       .headers = options->allowed_headers,
                       .allow_credentials = options->allow_credentials};
    for (size_t i = 0; i < options->keys.count; i++)
        access->keys[access->key_count++] = digest_of(options->keys.items[i]);
    local_names_init(&access->local, options->host);
    return check_origins(access->origins, error);
}

void access_free(Access *access) {
    free(access->keys);
    local_names_free(&access->local);
}

// Its place among the keys, from 1; or 0.
static int find_key(const Access *access, const char *offered) {
    const KeyDigest digest = digest_of(offered);
    int found = 0;
    for (size_t i = 0; i < access->key_count; i++)
        found = CRYPTO_memcmp(&digest, &access->keys[i], sizeof digest) == 0 ? (int)i + 1 : found;
    return found;
}

int access_find_key(const Access *access, const HttpExchange *http) {
    static const char scheme[] = "Bearer ";
    if (access->key_count == 0)
        return 0;
    const char *authorization = http_header(http, "Authorization");
    const bool is_bearer = strncasecmp(authorization, scheme, strlen(scheme)) == 0;
    const int found = find_key(access, is_bearer ? authorization + strlen(scheme) : "");
    return found ? found : find_key(access, http_header(http, "X-Api-Key"));
}

bool access_is_granted(const Access *access, const HttpExchange *http) {
    return access->key_count == 0 || access_find_key(access, http) > 0;
}

static bool lists(const Json *list, Str name) {
    JSON_FOR_EACH (item, list)
        if (str_is(json_string(item), "*") ||
            str_equal_but_for_case(canonical(json_string(item)), name))
            return true;
    return false;
}

static bool origin_is_allowed(const Access *access, const HttpExchange *http) {
    const Str origin = str_from(http_header(http, "Origin"));
    return origin.size > 0 && lists(access->origins, canonical(origin));
}

// Installed programs send these, and no page can.
static bool is_application(Str origin) {
    static const char *const schemes[] = {
        "app://",   "chrome-extension://", "moz-extension://", "safari-web-extension://",
        "tauri://", "vscode-file://",      "vscode-webview://"};
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (str_starts_with(origin, str_from(schemes[i])))
            return true;
    return false;
}

// Browsers send Sec-Fetch-Site only over HTTPS or to localhost, and a proxy may have changed Host.
// A page cannot send either of the last two headers to another origin unless a preflight allows it.
static bool is_same_origin(const HttpExchange *http, Str origin) {
    const char *site = http_header(http, "Sec-Fetch-Site");
    const Str authority = authority_of(origin);
    if (*site || authority.size == 0)
        return authority.size > 0 && strcmp(site, "same-origin") == 0;
    return str_equal_but_for_case(authority, str_from(http_header(http, "Host"))) ||
           str_equal_but_for_case(authority, str_from(http_header(http, "X-Forwarded-Host"))) ||
           *http_header(http, "X-Tessera-Page");
}

// A page whose own name its author has pointed at this server is of the same origin, to a browser.
// It has no certificate for a proxy's HTTPS, and a key stops it as it stops anyone.
static Status refuse_rebinding(const Access *access, Str authority, Error *error) {
    const Str name = name_of(authority);
    bool is_known = access->key_count > 0 || local_names_have(&access->local, name);
    JSON_FOR_EACH (item, access->origins)
        is_known |=
            str_is(json_string(item), "*") ||
            str_equal_but_for_case(name_of(authority_of(canonical(json_string(item)))), name);
    if (is_known)
        return STATUS_OK;
    const int size = (int)MIN(authority.size, 200);
    return FAIL(error, STATUS_INVALID,
                "a browser has reached this server as %.*s, a public name that could be anyone's; "
                "if it is yours, start the server with --allowed-origins '[\"http://%.*s\"]'",
                size, authority.data, size, authority.data);
}

// A GET of the page's own origin has no Origin header. Every browser's User-Agent names Gecko.
static bool is_browser_without_tls(const HttpExchange *http) {
    return strcmp(http_method(http), "GET") == 0 && !*http_header(http, "Sec-Fetch-Site") &&
           strstr(http_header(http, "User-Agent"), "Gecko");
}

Status access_check_page(const Access *access, const HttpExchange *http, Error *error) {
    const Str origin = str_from(http_header(http, "Origin"));
    if (origin.size == 0)
        return is_browser_without_tls(http)
                   ? refuse_rebinding(access, str_from(http_header(http, "Host")), error)
                   : STATUS_OK;
    const bool has_key = access->key_count > 0 && access_is_granted(access, http);
    if (has_key || origin_is_allowed(access, http) || is_application(origin))
        return STATUS_OK;
    if (!is_same_origin(http, origin))
        return FAIL(error, STATUS_INVALID,
                    "web pages of the origin %.200s may not call this server; to allow them, start "
                    "it with --allowed-origins '[\"%.200s\"]'",
                    origin.data, origin.data);
    return str_starts_with(origin, STR("https://"))
               ? STATUS_OK
               : refuse_rebinding(access, authority_of(origin), error);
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
