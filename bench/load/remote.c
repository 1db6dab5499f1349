#include "bench/load/remote.h"

#include <curl/curl.h>
#include <string.h>

#include "bench/load/completion.h"
#include "engine/base/clock.h"
#include "engine/base/json_write.h"
#include "engine/base/memory.h"

enum {
    PATIENCE_SECONDS = 15, // to connect, and for anything but a completion
    MAX_UNREAD_BYTES = 16 << 20,
};

// No step is this short. Chunks that follow closer were waiting in some buffer, and came together.
static const double burst_seconds = 1e-4;

static char *url_part(CURLU *url, CURLUPart part) {
    char *text = NULL;
    curl_url_get(url, part, &text, 0);
    char *copy = mem_format("%s", text ? text : "");
    curl_free(text);
    return copy;
}

// People give a server's URL with any of these ends.
static char *url_root(CURLU *url) {
    static const char *const ends[] = {"/", "/completions", "/chat", "/v1"};
    char *root = url_part(url, CURLUPART_URL);
    for (size_t i = 0; i < sizeof ends / sizeof *ends; i++)
        if (ends_with(root, ends[i]))
            root[strlen(root) - strlen(ends[i])] = '\0';
    return root;
}

Status remote_open(Remote *remote, const char *url, const char *key, Error *error) {
    *remote = (Remote){.key = key};
    if (key && key[strcspn(key, "\r\n")])
        return FAIL(error, STATUS_INVALID, "the API key has a line break; remove it");
    CURLU *parts = curl_url();
    const bool is_http = starts_with(url, "http://") || starts_with(url, "https://");
    if (is_http && !strpbrk(url, "?#") && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK) {
        curl_global_init(CURL_GLOBAL_DEFAULT);
        remote->root = url_root(parts);
        curl_url_set(parts, CURLUPART_USER, NULL, 0);
        curl_url_set(parts, CURLUPART_PASSWORD, NULL, 0);
        remote->shown = url_root(parts);
        AUTO_FREE char *host = url_part(parts, CURLUPART_HOST);
        remote->is_loopback = IS_AMONG(host, "127.0.0.1", "localhost", "[::1]");
    }
    curl_url_cleanup(parts);
    return remote->root
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID,
                      "--url cannot be '%.200s'; give one like http://127.0.0.1:8000", url);
}

void remote_close(Remote *remote) {
    if (remote->root)
        curl_global_cleanup();
    free(remote->root);
    free(remote->shown);
    free(remote->model);
    *remote = (Remote){0};
}

// One request. It must not move once it is begun.
typedef struct {
    CURL *curl;
    struct curl_slist *headers;
    const char *path;
    Buffer request, unread;
    CompletionReader reader; // has no timeline unless this is a completion
    Status status;           // of reading the answer
    Error error;
    double burst_start, burst_end; // of the chunks that came last
} Transfer;

static long http_status(const Transfer *transfer) {
    long code = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static Status read_lines(Transfer *transfer, double time) {
    Str rest = buffer_str(&transfer->unread);
    for (size_t end; (end = str_find(rest, STR("\n"))) != STR_NOT_FOUND;) {
        TRY(completion_read_line(&transfer->reader, str_slice(rest, 0, end), time,
                                 &transfer->error));
        rest = str_rest(rest, end + 1);
    }
    buffer_drop_front(&transfer->unread, transfer->unread.size - rest.size);
    return STATUS_OK;
}

// NOLINTNEXTLINE(readability-non-const-parameter): libcurl fixes the signature
static size_t receive(char *data, size_t size, size_t count, void *context) {
    Transfer *transfer = context;
    const double now = clock_seconds();
    if (now > transfer->burst_end + burst_seconds)
        transfer->burst_start = now;
    buffer_append(&transfer->unread, (Str){data, size * count});
    if (transfer->unread.size > MAX_UNREAD_BYTES)
        transfer->status = FAIL(&transfer->error, STATUS_IO,
                                "the answer to %s is too long; check the URL", transfer->path);
    else if (transfer->reader.timeline && http_status(transfer) == 200)
        transfer->status = read_lines(transfer, transfer->burst_start);
    transfer->burst_end = clock_seconds();
    return transfer->status == STATUS_OK ? size * count : 0;
}

static void transfer_begin(Transfer *transfer, const Remote *remote, const char *path) {
    CURL *curl = transfer->curl = curl_easy_init();
    transfer->path = path;
    transfer->headers = curl_slist_append(NULL, "Content-Type: application/json");
    curl_slist_append(transfer->headers, "Expect:"); // or a long prompt would wait for leave
    if (remote->key) {
        AUTO_FREE char *header = mem_format("Authorization: Bearer %s", remote->key);
        curl_slist_append(transfer->headers, header);
    }
    AUTO_FREE char *url = mem_format("%s%s", remote->root, path);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)PATIENCE_SECONDS);
    if (remote->is_loopback)
        curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    if (transfer->request.size > 0)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, transfer->request.data);
    if (!transfer->reader.timeline)
        curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)PATIENCE_SECONDS);
}

static void transfer_free(Transfer *transfer) {
    curl_easy_cleanup(transfer->curl);
    curl_slist_free_all(transfer->headers);
    buffer_free(&transfer->request);
    buffer_free(&transfer->unread);
}

static const char *remedy_for(long code) {
    if (code == 401 || code == 403)
        return "give its key with --api-key";
    if (code == 400 || code == 422)
        return "check --input-len, --output-len and --vocab-size against its model";
    return code < 500 && code != 429 ? "check --url and --served-model-name"
                                     : "see its log, or lower --concurrency or --request-rate";
}

static Status transfer_outcome(Transfer *transfer, CURLcode result, Error *error) {
    if (transfer->status != STATUS_OK)
        return FAIL(error, transfer->status, "%s", transfer->error.message);
    if (result != CURLE_OK)
        return FAIL(error, STATUS_IO, "%s failed (%s); check that the server is running",
                    transfer->path, curl_easy_strerror(result));
    const long code = http_status(transfer);
    if (code == 200)
        return transfer->reader.timeline ? completion_end(&transfer->reader, error) : STATUS_OK;
    completion_explain(buffer_str(&transfer->unread), &transfer->error);
    return FAIL(error, STATUS_IO, "%s answered %ld (%s); %s", transfer->path, code,
                transfer->error.message, remedy_for(code));
}

// It takes the `body`, and makes a GET request if that is empty.
static Status ask(const Remote *remote, const char *path, Buffer body, Json **answer,
                  Error *error) {
    AUTO(transfer_free) Transfer transfer = {.request = body};
    transfer_begin(&transfer, remote, path);
    TRY(transfer_outcome(&transfer, curl_easy_perform(transfer.curl), error));
    if (answer)
        json_parse(buffer_str(&transfer.unread), answer, error);
    return STATUS_OK;
}

bool remote_is_ready(const Remote *remote) {
    return ask(remote, "/health", (Buffer){0}, NULL, &(Error){{0}}) == STATUS_OK;
}

Status remote_choose_model(Remote *remote, const char *name, Error *error) {
    AUTO(json_free) Json *list = NULL;
    TRY(ask(remote, "/v1/models", (Buffer){0}, &list, error));
    const Str first = json_string(json_get(json_first(json_get(list, "data")), "id"));
    if (name || first.size > 0)
        remote->model = mem_format("%s", name ? name : first.data);
    return remote->model ? STATUS_OK
                         : FAIL(error, STATUS_IO,
                                "/v1/models lists no model; check --url, or name the model with "
                                "--served-model-name");
}

// False unless `list` is one of token ids.
static bool append_ids(const Json *list, TokenList *tokens) {
    JSON_FOR_EACH (item, list) {
        int64_t id;
        if (!json_to_int64(item, &id) || id < 0 || id > INT32_MAX)
            return false;
        token_list_push(tokens, (Token)id);
    }
    return json_type(list) == JSON_ARRAY;
}

// vLLM reads `prompt`, and llama.cpp `content`.
Status remote_tokenize(const Remote *remote, Str text, TokenList *tokens, Error *error) {
    JsonWriter body = json_object_writer();
    json_put_bool(&body, "add_special_tokens", false);
    json_put_text(&body, "model", remote->model);
    json_put_string(&body, "prompt", text);
    json_put_string(&body, "content", text);
    json_finish(&body);
    AUTO(json_free) Json *answer = NULL;
    Status status = ask(remote, "/tokenize", body.text, &answer, error);
    if (status == STATUS_OK && !append_ids(json_get(answer, "tokens"), tokens))
        status = FAIL(error, STATUS_IO, "/tokenize gave no token ids; check --url");
    if (status != STATUS_OK)
        error_set(error, "%s, or give a MODEL, whose tokenizer then serves", error->message);
    return status;
}

static Status drive(CURLM *multi, const Transfer *transfers, Trial *trial, Error *error) {
    trial->start = clock_seconds();
    for (int running = 0, sent = 0, queued;
         (running > 0 || sent < trial->load.concurrency) && trial_goes_on(trial);) {
        CURLMcode failure = curl_multi_poll(multi, NULL, 0, trial_wait_ms(trial, sent), NULL);
        while (trial_until_due(trial, sent) <= 0)
            curl_multi_add_handle(multi, transfers[sent++].curl);
        if (failure || (failure = curl_multi_perform(multi, &running)))
            return FAIL(error, STATUS_IO, "libcurl failed (%s); lower --concurrency",
                        curl_multi_strerror(failure));
        for (const CURLMsg *done; (done = curl_multi_info_read(multi, &queued));) {
            char *transfer;
            curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &transfer);
            TRY(transfer_outcome((Transfer *)transfer, done->data.result, error));
        }
    }
    return STATUS_OK;
}

Status remote_run(const Remote *remote, Trial *trial, Error *error) {
    const int count = trial->load.concurrency;
    AUTO_FREE Transfer *transfers = mem_alloc(count, sizeof *transfers);
    CURLM *multi = curl_multi_init();
    for (int i = 0; i < count; i++) {
        transfers[i].reader = (CompletionReader){.timeline = &trial->timelines[i],
                                                 .output_len = trial->load.output_len};
        completion_write_request(&transfers[i].request, remote->model, trial->load,
                                 &trial->timelines[i]);
        transfer_begin(&transfers[i], remote, "/v1/completions");
    }
    const Status status = drive(multi, transfers, trial, error);
    for (int i = 0; i < count; i++) {
        curl_multi_remove_handle(multi, transfers[i].curl);
        transfer_free(&transfers[i]);
    }
    curl_multi_cleanup(multi);
    return status;
}
