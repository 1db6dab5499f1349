#include "server/monitor/collector.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/clock.h"
#include "engine/base/memory.h"
#include "server/monitor/otel_variables.h"

#define GRPC_PATH "/opentelemetry.proto.collector.trace.v1.TraceService/Export"

enum {
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_UNAVAILABLE = 14,
};

static bool has_part(CURLU *url, CURLUPart part, const char *text) {
    char *found = NULL;
    const bool has = curl_url_get(url, part, &found, 0) == CURLUE_OK && strcmp(found, text) == 0;
    curl_free(found);
    return has;
}

static bool use_url(Collector *collector, CURLU *url) {
    if (collector->is_grpc && has_part(url, CURLUPART_SCHEME, "grpc"))
        curl_url_set(url, CURLUPART_SCHEME, "http", 0);
    if (!has_part(url, CURLUPART_SCHEME, "http") && !has_part(url, CURLUPART_SCHEME, "https"))
        return false;
    if (collector->is_grpc || has_part(url, CURLUPART_PATH, "/"))
        curl_url_set(url, CURLUPART_PATH, collector->is_grpc ? GRPC_PATH : "/v1/traces", 0);
    char *whole = NULL;
    curl_url_get(url, CURLUPART_URL, &whole, 0);
    curl_easy_setopt(collector->curl, CURLOPT_URL, whole);
    curl_free(whole);

    static const CURLUPart secrets[] = {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_PATH,
                                        CURLUPART_QUERY, CURLUPART_FRAGMENT};
    for (size_t i = 0; i < sizeof secrets / sizeof *secrets; i++)
        curl_url_set(url, secrets[i], NULL, 0);
    return curl_url_get(url, CURLUPART_URL, &collector->origin, 0) == CURLUE_OK;
}

static Status set_endpoint(Collector *collector, const char *endpoint, Error *error) {
    AUTO_FREE char *text = mem_format("%s%s", strstr(endpoint, "://") ? "" : "http://", endpoint);
    CURLU *url = curl_url();
    const bool is_good =
        curl_url_set(url, CURLUPART_URL, text, CURLU_NON_SUPPORT_SCHEME) == CURLUE_OK &&
        use_url(collector, url);
    curl_url_cleanup(url);
    if (is_good)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "--otlp-traces-endpoint is no URL for this protocol; give one like %s",
                collector->is_grpc ? "grpc://localhost:4317" : "http://localhost:4318/v1/traces");
}

static void add_header(void *context, const char *name, const char *value) {
    Collector *collector = context;
    AUTO_FREE char *line = mem_format("%s: %s", name, value);
    collector->headers = curl_slist_append(collector->headers, line);
}

// Trailers come here too.
static size_t on_header(char *line, size_t size, size_t count, void *context) {
    static const char name[] = "grpc-status:";
    Collector *collector = context;
    if (size * count > strlen(name) && strncasecmp(line, name, strlen(name)) == 0)
        collector->grpc_status = (int)strtol(line + strlen(name), NULL, 10); // a CR ends it
    return size * count;
}

static size_t skip_body(const char *bytes, size_t size, size_t count, void *context) {
    (void)bytes, (void)context;
    return size * count;
}

static int is_overdue(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)a, (void)b, (void)c, (void)d;
    const double deadline = ((Collector *)context)->deadline;
    return deadline > 0 && clock_seconds() > deadline;
}

static void set_file(CURL *curl, CURLoption option, const char *suffix) {
    const char *path = getenv_or(otel_exporter_name(suffix).text, NULL);
    if (path)
        curl_easy_setopt(curl, option, path);
}

Status collector_open(Collector *collector, const char *endpoint, Error *error) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    CURL *curl = curl_easy_init();
    const OtelName variable = otel_exporter_name("PROTOCOL");
    const char *protocol = getenv_or(variable.text, "grpc");
    *collector = (Collector){.curl = curl, .is_grpc = strcmp(protocol, "grpc") == 0};
    if (!collector->is_grpc && strcmp(protocol, "http/protobuf") != 0)
        return FAIL(error, STATUS_UNSUPPORTED, "%s is '%.40s'; use grpc or http/protobuf",
                    variable.text, protocol);
    TRY(set_endpoint(collector, endpoint, error));
    TRY(otel_pairs(otel_exporter_name("HEADERS").text, add_header, collector, error));
    double seconds = 10; // Python's SDK, and so vLLM, reads seconds here
    TRY(otel_number(otel_exporter_name("TIMEOUT").text, 0.001, 1e6, &seconds, error));

    add_header(collector, "Content-Type",
               collector->is_grpc ? "application/grpc" : "application/x-protobuf");
    if (collector->is_grpc) {
        add_header(collector, "TE", "trailers");
        curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE);
        curl_easy_setopt(curl, CURLOPT_HTTPPROXYTUNNEL, 1L);
        curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, 1L); // libcurl 7.88 fails on a second call
    }
    set_file(curl, CURLOPT_CAINFO, "CERTIFICATE");
    set_file(curl, CURLOPT_SSLCERT, "CLIENT_CERTIFICATE");
    set_file(curl, CURLOPT_SSLKEY, "CLIENT_KEY");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, collector->headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tessera/" TESSERA_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(1000 * seconds));
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, collector);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, skip_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_overdue);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, collector);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return STATUS_OK;
}

void collector_close(Collector *collector) {
    curl_easy_cleanup(collector->curl);
    curl_slist_free_all(collector->headers);
    curl_free(collector->origin);
    curl_global_cleanup();
}

static Status judge_response(const Collector *collector, Error *error) {
    long code = 0;
    curl_easy_getinfo(collector->curl, CURLINFO_RESPONSE_CODE, &code);
    if (code / 100 != 2)
        return FAIL(error, code == 429 || (code >= 502 && code <= 504) ? STATUS_BUSY : STATUS_IO,
                    "HTTP %ld", code);
    const int status = collector->grpc_status;
    if (collector->is_grpc && status != 0)
        return FAIL(error,
                    status == GRPC_UNAVAILABLE || status == GRPC_DEADLINE_EXCEEDED ? STATUS_BUSY
                                                                                   : STATUS_IO,
                    "gRPC status %d", status);
    return STATUS_OK;
}

Status collector_send(Collector *collector, Str request, Error *error) {
    AUTO(buffer_free) Buffer body = {0};
    if (collector->is_grpc) {
        buffer_append_byte(&body, 0); // not compressed
        for (int shift = 24; shift >= 0; shift -= 8)
            buffer_append_byte(&body, (char)(request.size >> shift));
    }
    buffer_append(&body, request);
    collector->grpc_status = -1;
    curl_easy_setopt(collector->curl, CURLOPT_POSTFIELDS, body.data);
    curl_easy_setopt(collector->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.size);
    const CURLcode result = curl_easy_perform(collector->curl);
    return result == CURLE_OK ? judge_response(collector, error)
                              : FAIL(error, STATUS_BUSY, "%s", curl_easy_strerror(result));
}
