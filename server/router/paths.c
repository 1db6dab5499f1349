#include "server/router/paths.h"

#include <string.h>
#include <strings.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

enum {
    MAX_TYPOS = 2
};

bool path_matches(const char *pattern, const char *path, Str *parameter) {
    const char *open = strchr(pattern, '{');
    *parameter = STR("");
    if (!open)
        return strcmp(pattern, path) == 0;
    const Str text = str_from(path), head = {pattern, (size_t)(open - pattern)};
    const Str tail = str_from(strchr(open, '}') + 1);
    if (text.size <= head.size + tail.size || !str_starts_with(text, head) ||
        !str_ends_with(text, tail))
        return false;
    const Str middle = str_slice(text, head.size, text.size - tail.size);
    if (!strstr(open, ":path}") && memchr(middle.data, '/', middle.size))
        return false;
    *parameter = middle;
    return true;
}

// An entry covers the paths below it.
const char *path_explain_absence(const char *path) {
    static const struct {
        const char *paths, *reason;
    } absent[] = {
        {"/embeddings /embedding /embed /pooling /classify /score /rerank /reranking /v2/rerank "
         "/v2/embed /api/embed /api/embeddings",
         "Tessera generates text, and serves no embeddings, scores or reranking; use another "
         "server for those"},
        {"/audio /images /videos /realtime /moderations",
         "Tessera only generates text; use another server for audio, pictures and moderation"},
        {"/files /uploads /vector_stores /containers",
         "Tessera keeps no files; send a file's data as a part of a message"},
        {"/batches /messages/batches",
         "Tessera has no batch API; send the requests at once, and they are run together"},
        {"/assistants /threads /conversations",
         "Tessera has no such API; use /v1/responses with previous_response_id"},
        {"/responses/compact", "Tessera does not compact conversations; set truncation to auto"},
        {"/fine_tuning /load_lora_adapter /unload_lora_adapter /lora-adapters",
         "Tessera neither trains nor loads adapters; merge them into the model"},
        {"/sleep /wake_up /is_sleeping /pause /resume /start_profile /stop_profile",
         "that is vLLM's, and Tessera lacks it; stop the server to free its memory, and use "
         "tessera bench --profile to profile"},
        {"/api/tags /api/chat /api/generate /api/show /api/ps /api/pull /api/version",
         "that is Ollama's API; choose the client's OpenAI-compatible provider, with a base URL "
         "that ends in /v1"},
        {"/complete", "that is Anthropic's older API; use /v1/messages"},
        {"/docs /redoc", "Tessera has no page for its API; see /openapi.json"},
    };
    while (starts_with(path, "/v1/"))
        path += 3;
    for (size_t i = 0; i < COUNT_OF(absent); i++) {
        for (const char *entry = absent[i].paths; *entry; entry += strspn(entry, " ")) {
            const size_t size = strcspn(entry, " ");
            if (strncmp(path, entry, size) == 0 && (path[size] == '\0' || path[size] == '/'))
                return absent[i].reason;
            entry += size;
        }
    }
    return starts_with(path, "/responses/") && ends_with(path, "/cancel")
               ? "no response runs in the background; close its connection to cancel one"
               : NULL;
}

typedef struct {
    const char *const *patterns;
    size_t count;
} Routes;

static bool is_route(Routes routes, const char *path) {
    Str unused;
    for (size_t i = 0; i < routes.count; i++)
        if (path_matches(routes.patterns[i], path, &unused))
            return true;
    return false;
}

static const char *find_near_miss(Routes routes, Str path) {
    const char *nearest = NULL;
    size_t least = MAX_TYPOS + 1;
    for (size_t i = 0; i < routes.count; i++) {
        const Str route = str_from(routes.patterns[i]);
        if (path.size > route.size + MAX_TYPOS)
            continue;
        const size_t distance =
            strcasecmp(path.data, route.data) == 0 ? 0 : str_edit_distance(path, route);
        if (distance < least) {
            least = distance;
            nearest = routes.patterns[i];
        }
    }
    return nearest;
}

// Where a route begins that the path ends with, or else the empty text.
static const char *find_ending(Routes routes, const char *path) {
    while (*path && (path = strchr(path + 1, '/')))
        if (is_route(routes, path))
            return path;
    return "";
}

// As when a client adds its route to a base URL that has one already.
static bool holds_route(Routes routes, const char *path) {
    for (size_t i = 0; i < routes.count; i++) {
        const char *first = routes.patterns[i];
        if (!starts_with(first, "/v1/") || !starts_with(path, first))
            continue;
        AUTO_FREE char *versioned = mem_format("/v1%s", path + strlen(first));
        const bool is_second = is_route(routes, versioned) || is_route(routes, versioned + 3);
        if (is_second)
            return true;
    }
    return false;
}

// `versioned` is /v1 and the path, less any slashes and spaces at its end.
static void explain(Routes routes, const char *path, const char *versioned, Error *why) {
    const char *trimmed = versioned + 3, *absence = path_explain_absence(trimmed);
    const char *ending = find_ending(routes, trimmed);
    const char *near_miss = find_near_miss(routes, str_from(trimmed));
    const Str prefix = {trimmed, *ending ? (size_t)(ending - trimmed) : 0};
    if (absence)
        error_set(why, "%s", absence);
    else if (is_route(routes, trimmed))
        error_set(why, "it ends with a %s; use %.200s",
                  path[strlen(trimmed)] == '/' ? "slash" : "space", trimmed);
    else if (is_route(routes, versioned))
        error_set(why, "it lacks /v1; end the client's base URL with /v1");
    else if (!*trimmed || strcmp(trimmed, "/v1") == 0)
        error_set(why, "that is the base URL itself; add a route, such as /v1/chat/completions");
    else if (near_miss)
        error_set(why, "it is close to a route; did you mean %s?", near_miss);
    else if (str_is(prefix, "/v1") && starts_with(ending, "/v1/"))
        error_set(why, "it has /v1 twice; this client adds /v1 itself, so take that off its base "
                       "URL");
    else if (str_is(prefix, "/v1"))
        error_set(why, "that route is not under /v1; use %.200s", ending);
    else if (holds_route(routes, trimmed))
        error_set(why, "the client's base URL holds a route; end it at /v1, or before that if the "
                       "client adds /v1");
    else if (*ending)
        error_set(why,
                  "it has a prefix before %.200s; take that off the base URL, or give it to "
                  "the server as --root-path",
                  ending);
    else
        error_set(why, "Tessera has nothing like it; /openapi.json lists the routes");
}

Status path_refuse(Call *call, const char *path, const char *const *patterns, size_t count) {
    int size = (int)strlen(path);
    while (size > 0 && (path[size - 1] == '/' || path[size - 1] == ' '))
        size--;
    AUTO_FREE char *versioned = mem_format("/v1%.*s", size, path);
    Error why;
    explain((Routes){patterns, count}, path, versioned, &why);
    return CALL_FAIL(call, 404, NULL, "there is no route %.200s: %s", http_path(call->http),
                     why.message);
}
