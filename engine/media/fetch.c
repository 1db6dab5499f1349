#include "engine/media/fetch.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/account.h"
#include "engine/base/base64.h"
#include "engine/base/clock.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/media/address.h"

enum {
    MAX_REDIRECTS = 3,
    MAX_URL_BYTES = 16 << 10,
};

static bool has_scheme(Str url, const char *scheme) {
    return url.size >= strlen(scheme) && strncasecmp(url.data, scheme, strlen(scheme)) == 0;
}

static Status refuse_size(const FetchPolicy *policy, Error *error) {
    return FAIL(error, STATUS_INVALID, "the image's file is over %zu MiB; send a smaller one",
                policy->most_bytes >> 20);
}

// The media type is not read: clients often get it wrong.
static Status read_data_url(Str url, const FetchPolicy *policy, Buffer *body, Error *error) {
    const size_t comma = str_find(url, STR(","));
    if (comma == STR_NOT_FOUND || !str_ends_with(str_slice(url, 0, comma), STR(";base64")))
        return FAIL(error, STATUS_INVALID,
                    "the data: URL is not in base64; write it like data:image/png;base64,iVBOR...");
    const Str digits = str_rest(url, comma + 1);
    TRY(mem_claim(digits.size / 4 * 3, error));
    const size_t end = base64_decode(digits, body);
    if (end < digits.size)
        return FAIL(error, STATUS_INVALID,
                    "byte %zu of the data: URL is not base64; encode the file again",
                    comma + 1 + end);
    return body->size > policy->most_bytes ? refuse_size(policy, error) : STATUS_OK;
}

typedef struct {
    const FetchPolicy *policy;
    CURL *curl;
    CURLU *url;
    char *host; // of the present URL
    double deadline;
    Buffer *body;
    bool met_private_address, is_too_large;
    Status verdict; // may_go_on's, or the budget's
    Error *error;
} Transfer;

// Here the name has been resolved, so it cannot mean one address to the check and another to the
// connection.
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *to) {
    Transfer *transfer = context;
    (void)purpose;
    if (transfer->policy->hosts.count > 0 || address_is_public(&to->addr))
        return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
    transfer->met_private_address = true;
    return CURL_SOCKET_BAD;
}

// NOLINTNEXTLINE(readability-non-const-parameter): libcurl's type
static size_t receive(char *data, size_t one, size_t size, void *context) {
    Transfer *transfer = context;
    transfer->is_too_large = transfer->body->size + one * size > transfer->policy->most_bytes;
    if (transfer->verdict == STATUS_OK)
        transfer->verdict = mem_claim(one * size, transfer->error);
    if (transfer->is_too_large || transfer->verdict != STATUS_OK)
        return 0;
    buffer_append(transfer->body, (Str){data, one * size});
    return size;
}

static int on_progress(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    Transfer *transfer = context;
    (void)a, (void)b, (void)c, (void)d;
    if (transfer->verdict == STATUS_OK)
        transfer->verdict = transfer->policy->may_go_on(transfer->policy->context, transfer->error);
    return transfer->verdict != STATUS_OK;
}

// An IPv6 address may be listed with or without its brackets.
static bool is_listed(const FetchPolicy *policy, const char *host) {
    const size_t length = strlen(host);
    for (size_t i = 0; i < policy->hosts.count; i++) {
        const char *listed = policy->hosts.items[i];
        if (strcasecmp(listed, host) == 0 || (*host == '[' && strlen(listed) + 2 == length &&
                                              strncasecmp(listed, host + 1, length - 2) == 0))
            return true;
    }
    return false;
}

// libcurl connects with this very parse of the URL, so the two cannot disagree about its host.
static Status aim(Transfer *transfer, const char *url, Error *error) {
    if (!has_scheme(str_from(url), "http://") && !has_scheme(str_from(url), "https://"))
        return FAIL(error, STATUS_INVALID,
                    "the image's URL does not lead to http:// or https://; use one that does, or "
                    "a data: URL");
    curl_free(transfer->host);
    transfer->host = NULL;
    CURLUcode code = curl_url_set(transfer->url, CURLUPART_URL, url, 0);
    if (code == CURLUE_OK)
        code = curl_url_get(transfer->url, CURLUPART_HOST, &transfer->host, 0);
    if (code != CURLUE_OK)
        return FAIL(error, STATUS_INVALID, "the image's URL is malformed (%s); percent-encode it",
                    curl_url_strerror(code));
    if (transfer->policy->hosts.count > 0 && !is_listed(transfer->policy, transfer->host))
        return FAIL(error, STATUS_INVALID,
                    "--allowed-media-domains does not name %.200s; send the image in a data: URL",
                    transfer->host);
    return STATUS_OK;
}

static Status get(Transfer *transfer, Error *error) {
    const long left_ms = (long)(1000 * (transfer->deadline - clock_seconds()));
    curl_easy_setopt(transfer->curl, CURLOPT_TIMEOUT_MS, MAX(left_ms, 1L));
    curl_easy_setopt(transfer->curl, CURLOPT_CURLU, transfer->url);
    mem_release(transfer->body->size);
    buffer_truncate(transfer->body, 0);
    transfer->met_private_address = false;
    const CURLcode code = curl_easy_perform(transfer->curl);
    if (code == CURLE_OK || transfer->verdict != STATUS_OK)
        return transfer->verdict;
    if (transfer->is_too_large || code == CURLE_FILESIZE_EXCEEDED)
        return refuse_size(transfer->policy, error);
    if (transfer->met_private_address)
        return FAIL(error, STATUS_INVALID,
                    "%.200s is not at a public address; send the image in a data: URL, or name "
                    "the host in --allowed-media-domains",
                    transfer->host);
    if (code == CURLE_OPERATION_TIMEDOUT)
        return FAIL(error, STATUS_INVALID,
                    "%.200s did not send the image within %g s; send it in a data: URL",
                    transfer->host, transfer->policy->seconds);
    return FAIL(error, STATUS_INVALID,
                "cannot get the image from %.200s (%s); check the URL, or use a data: URL",
                transfer->host, curl_easy_strerror(code));
}

// Redirects are followed here and not by libcurl, so that each one's host is checked.
static Status follow(Transfer *transfer, const char *url, Error *error) {
    for (int redirects = 0; url; redirects++) {
        if (redirects > MAX_REDIRECTS)
            return FAIL(error, STATUS_INVALID,
                        "the image's URL redirects more than %d times; give the final one",
                        MAX_REDIRECTS);
        TRY(aim(transfer, url, error));
        TRY(get(transfer, error));
        curl_easy_getinfo(transfer->curl, CURLINFO_REDIRECT_URL, &url);
    }
    long answer = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &answer);
    if (answer != 200)
        return FAIL(error, STATUS_INVALID, "%.200s answered HTTP %ld for the image; check the URL",
                    transfer->host, answer);
    return STATUS_OK;
}

static void configure(Transfer *transfer) {
    CURL *curl = transfer->curl;
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); // a proxy would hide the address
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, (curl_off_t)transfer->policy->most_bytes);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tessera");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    const char *authorities = getenv_or("SSL_CERT_FILE", NULL);
    if (authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
}

Status fetch_url(Str url, const FetchPolicy *policy, Buffer *body, Error *error) {
    url = str_trim(url);
    if (has_scheme(url, "data:"))
        return read_data_url(url, policy, body, error);
    if (url.size > MAX_URL_BYTES || memchr(url.data, 0, url.size))
        return FAIL(
            error, STATUS_INVALID,
            "the image's URL is too long, or holds a NUL; a file's bytes go in a data: URL");

    curl_global_init(CURL_GLOBAL_DEFAULT);
    Transfer transfer = {
        .policy = policy,
        .curl = curl_easy_init(),
        .url = curl_url(),
        .deadline = clock_seconds() + policy->seconds,
        .body = body,
        .error = error,
    };
    configure(&transfer);
    char *text = mem_format("%.*s", STR_ARG(url));
    const Status status = follow(&transfer, text, error);
    free(text);
    curl_easy_cleanup(transfer.curl);
    curl_url_cleanup(transfer.url);
    curl_free(transfer.host);
    curl_global_cleanup();
    return status;
}
