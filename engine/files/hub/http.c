#include "engine/files/hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"

#define PLAIN_BODY "Accept-Encoding: identity"

enum {
    MAX_REDIRECTS = 10,
    MAX_BACKOFF_SECONDS = 16,
    MAX_ASKED_WAIT_SECONDS = 300, // the length of the Hub's rate-limit window
    RECEIVE_BUFFER_BYTES = 512 << 10,
};

struct HubHttp {
    const HubSettings *settings;
    CURL *curl; // one handle, so that connections are reused
    struct curl_slist *headers, *anonymous_headers;
    bool token_is_refused; // where none was needed, so it is no longer sent
    char reason[CURL_ERROR_SIZE];
};

// One request, across its attempts. In this file STATUS_BUSY means "try again".
typedef struct {
    HubHttp *http;
    const HubRequest *request;
    uint64_t offset;    // of the next byte
    uint64_t end;       // that was asked for, or 0
    bool body_accepted; // in this attempt
    Status status;      // why on_body stopped this attempt
    Error *error;
} Transfer;

HubHttp *hub_http_open(const HubSettings *settings) {
    HubHttp *http = mem_alloc(1, sizeof *http);
    http->settings = settings;
    http->headers = curl_slist_append(NULL, PLAIN_BODY);
    http->anonymous_headers = curl_slist_append(NULL, PLAIN_BODY);
    if (settings->token) {
        AUTO_FREE char *line = mem_format("Authorization: Bearer %s", settings->token);
        http->headers = curl_slist_append(http->headers, line);
    }

    curl_global_init(CURL_GLOBAL_DEFAULT);
    CURL *curl = http->curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tessera");
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->reason);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES);

    // libcurl drops Authorization on a redirect to another scheme, host or port.
    const bool secure = starts_with(settings->endpoint, "https:");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, secure ? "https" : "http,https");

    if (settings->ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);
    if (settings->ca_folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, settings->ca_folder);
    return http;
}

void hub_http_close(HubHttp **http) {
    if (!*http)
        return;
    curl_easy_cleanup((*http)->curl);
    curl_slist_free_all((*http)->headers);
    curl_slist_free_all((*http)->anonymous_headers);
    curl_global_cleanup();
    free(*http);
    *http = NULL;
}

// Responses are numbered from 0, and -1 is the last.
static const char *header_of(HubHttp *http, int response, const char *name) {
    struct curl_header *header;
    const CURLHcode code = curl_easy_header(http->curl, name, 0, CURLH_HEADER, response, &header);
    return code == CURLHE_OK ? header->value : "";
}

const char *hub_http_header(HubHttp *http, const char *name) {
    return header_of(http, -1, name);
}

const char *hub_http_first_header(HubHttp *http, const char *name) {
    const char *value = "";
    for (int response = 0; response <= MAX_REDIRECTS && !*value; response++)
        value = header_of(http, response, name);
    return value;
}

void hub_http_append_encoded(Buffer *url, const char *text, bool keep_slashes) {
    for (; *text; text++) {
        if (isalnum((uint8_t)*text) || strchr("-._~", *text) || (keep_slashes && *text == '/'))
            buffer_append_byte(url, *text);
        else
            buffer_printf(url, "%%%02X", (uint8_t)*text);
    }
}

static long response_fact(const HubHttp *http, CURLINFO which) {
    long value = 0;
    curl_easy_getinfo(http->curl, which, &value);
    return value;
}

static Status explain_refusal(HubHttp *http, long code, Error *error) {
    const Str kind = str_from(hub_http_header(http, "X-Error-Code"));
    const char *cause = "the Hub has no such model or revision, or will not give it";
    const char *remedy = http->settings->token
                             ? "check the spelling, and that your token (HF_TOKEN) may read it"
                             : "check the spelling, or set HF_TOKEN if the model is private";
    if (str_is(kind, "GatedRepo")) {
        cause = "the model is gated";
        remedy = HUB_GATED_REMEDY;
    } else if (str_is(kind, "RevisionNotFound")) {
        cause = "the model has no such revision";
        remedy = "name one of its branches, tags or commits";
    }
    return FAIL(error, STATUS_REFUSED, "%s (HTTP %ld)%s; %s", cause, code,
                http->token_is_refused ? ", and the Hub refused your token" : "", remedy);
}

static Status explain_status(Transfer *transfer, long code) {
    HubHttp *http = transfer->http;
    const bool refusal = code == 401 || code == 403 || code == 404;
    // A refusal by the storage behind a redirect is about its signed URL, not about the model.
    if (refusal && (response_fact(http, CURLINFO_REDIRECT_COUNT) == 0 ||
                    *hub_http_header(http, "X-Error-Code")))
        return explain_refusal(http, code, transfer->error);
    if (code == 416) // it will not resume there
        transfer->offset = 0;
    const bool passing = refusal || code == 408 || code == 416 || code == 429 || code >= 500;
    return FAIL(transfer->error, passing ? STATUS_BUSY : STATUS_IO,
                "the Hub answered HTTP %ld; try again later, or check HF_ENDPOINT", code);
}

static Status explain_network(const HubHttp *http, CURLcode result, Error *error) {
    const char *reason = *http->reason ? http->reason : curl_easy_strerror(result);
    switch (result) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return FAIL(error, STATUS_IO,
                    "cannot verify the Hub's certificate (%s); point REQUESTS_CA_BUNDLE at the "
                    "certificates that your network uses",
                    reason);
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_URL_MALFORMAT:
        return FAIL(error, STATUS_IO, "cannot follow the Hub's address (%s); check HF_ENDPOINT",
                    reason);
    default:
        return FAIL(error, STATUS_BUSY,
                    "the connection to the Hub failed (%s); check the network and HF_ENDPOINT, "
                    "and try again",
                    reason);
    }
}

static Status wrong_size(const Transfer *transfer) {
    return FAIL(transfer->error, STATUS_IO,
                "the Hub did not send the %" PRIu64 " bytes that it lists; check HF_ENDPOINT and "
                "any proxy",
                transfer->request->size);
}

// Decides from the headers whether the body is the one asked for, and where in it we are.
static Status accept_body(Transfer *transfer) {
    const long code = response_fact(transfer->http, CURLINFO_RESPONSE_CODE);
    const uint64_t size = transfer->request->size;
    if (code == 200) {
        curl_off_t length = -1;
        curl_easy_getinfo(transfer->http->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
        if (size > 0 && length >= 0 && (uint64_t)length != size)
            return wrong_size(transfer);
        transfer->offset = 0;
    } else if (code == 206) {
        char start[32];
        snprintf(start, sizeof start, "bytes %" PRIu64 "-", transfer->offset);
        if (!starts_with(hub_http_header(transfer->http, "Content-Range"), start)) {
            transfer->offset = 0;
            return FAIL(transfer->error, STATUS_BUSY,
                        "the Hub sent the wrong part of the file; check HF_ENDPOINT and any proxy");
        }
    } else {
        return explain_status(transfer, code);
    }
    transfer->body_accepted = true;
    return STATUS_OK;
}

static Status take_piece(Transfer *transfer, Str piece) {
    const HubRequest *request = transfer->request;
    if (!transfer->body_accepted)
        TRY(accept_body(transfer));
    if (request->size > 0 && piece.size > request->size - transfer->offset)
        return wrong_size(transfer);
    TRY(request->receive(request->context, transfer->offset, piece, transfer->error));
    transfer->offset += piece.size;
    return STATUS_OK;
}

// NOLINTNEXTLINE(readability-non-const-parameter): libcurl fixes the signature
static size_t on_body(char *data, size_t size, size_t count, void *context) {
    Transfer *transfer = context;
    transfer->status = take_piece(transfer, (Str){data, size * count});
    // A server that ignores ranges would go on to send the whole file.
    const uint64_t *end = transfer->request->end;
    const bool has_enough = end && transfer->offset >= *end && transfer->offset > transfer->end;
    return transfer->status == STATUS_OK && !has_enough ? size * count : 0;
}

static Status attempt(Transfer *transfer) {
    CURL *curl = transfer->http->curl;
    const HubRequest *request = transfer->request;
    const uint64_t size = request->size, end = transfer->end;
    if (size == 0)
        transfer->offset = 0;
    char range[48];
    const int length = snprintf(range, sizeof range, "%" PRIu64 "-", transfer->offset);
    if (end > 0)
        snprintf(range + length, sizeof range - length, "%" PRIu64, end - 1);
    curl_easy_setopt(curl, CURLOPT_RANGE, transfer->offset > 0 || end > 0 ? range : NULL);

    transfer->body_accepted = false;
    transfer->status = STATUS_OK;
    const CURLcode result = curl_easy_perform(curl);
    TRY(transfer->status);
    if (size > 0 && transfer->offset >= (end > 0 ? end : size)) // however the connection ended
        return STATUS_OK;
    if (request->wanted_header && *hub_http_first_header(transfer->http, request->wanted_header))
        return STATUS_OK;
    if (result != CURLE_OK)
        return explain_network(transfer->http, result, transfer->error);
    if (!transfer->body_accepted) // it was empty
        TRY(accept_body(transfer));
    return size > 0 ? explain_network(transfer->http, CURLE_PARTIAL_FILE, transfer->error)
                    : STATUS_OK;
}

// As long as the server asks, and otherwise 0.25 s, 1 s, 4 s, ...
static double seconds_to_wait(HubHttp *http, int failures) {
    const char *asked = hub_http_header(http, "Retry-After");
    if (!*asked && response_fact(http, CURLINFO_RESPONSE_CODE) == 429) {
        const char *reset = strstr(hub_http_header(http, "RateLimit"), ";t=");
        asked = reset ? reset + strlen(";t=") : "";
    }
    if (isdigit((uint8_t)*asked))
        return fmin(strtod(asked, NULL), MAX_ASKED_WAIT_SECONDS);
    return fmin(0.25 * pow(4, failures), MAX_BACKOFF_SECONDS);
}

static void wait_to_retry(double seconds, const Error *why) {
    const char *remedy = strrchr(why->message, ';');
    const int cause_size = (int)(remedy ? (size_t)(remedy - why->message) : strlen(why->message));
    log_warning("%.*s; trying again in %g s", cause_size, why->message, seconds);
    nanosleep(&(struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)}, NULL);
}

static Status perform(HubHttp *http, const HubRequest *request, bool with_token, Error *error) {
    Transfer transfer = {.http = http,
                         .request = request,
                         .offset = request->have,
                         .end = request->end ? *request->end : 0,
                         .error = error};
    AUTO_FREE char *url = mem_format("%s%s", http->settings->endpoint, request->path);
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER,
                     with_token ? http->headers : http->anonymous_headers);
    curl_easy_setopt(http->curl, CURLOPT_NOBODY, (long)(request->wanted_header != NULL));
    curl_easy_setopt(http->curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(http->curl, CURLOPT_CONNECTTIMEOUT, request->timeout_seconds);
    curl_easy_setopt(http->curl, CURLOPT_LOW_SPEED_TIME, request->timeout_seconds);
    curl_easy_setopt(http->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);

    uint64_t furthest = request->have;
    for (int failures = 0;; failures++) {
        const Status status = attempt(&transfer);
        if (status != STATUS_BUSY)
            return status;
        if (request->size > 0 && transfer.offset > furthest) {
            furthest = transfer.offset;
            failures = 0;
        }
        if (failures == request->retries)
            return STATUS_IO;
        wait_to_retry(seconds_to_wait(http, failures), error);
    }
}

Status hub_http_request(HubHttp *http, const HubRequest *request, Error *error) {
    if (!http->curl)
        return FAIL(error, STATUS_IO, "libcurl did not start; check its installation");
    const bool with_token = http->settings->token && !http->token_is_refused;
    Status status = perform(http, request, with_token, error);
    const long code = response_fact(http, CURLINFO_RESPONSE_CODE);
    if (status != STATUS_REFUSED || !with_token || code == 404)
        return status;

    // The Hub refuses an expired token even for a public model.
    const Error refusal = *error;
    status = perform(http, request, false, error);
    if (status == STATUS_REFUSED)
        *error = refusal;
    if (status == STATUS_OK) {
        http->token_is_refused = true;
        log_warning("the token was refused by the Hub (HTTP %ld), so going on without it; renew "
                    "or unset it (HF_TOKEN, or the file `token` in HF_HOME)",
                    code);
    }
    return status;
}
