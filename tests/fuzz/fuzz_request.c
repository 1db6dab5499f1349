// Gives the whole API a request, over an HTTP layer that lives in memory. Whatever is sent gets one
// well-formed response, and never a 5xx.
//
// An input is a path, a line whose text every header but the key has, and a body. It is a POST if
// the body is not empty, and a DELETE if the path follows a minus sign. $RESPONSE and $ITEM stand
// for the ids of a response that has just been stored, and of its output.
#include <stdio.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "server/router/router.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzz.h"
#include "tests/options.h"

enum {
    PATIENCE = 24 // how many events the client waits for
};

struct HttpExchange {
    Buffer path, header, response;
    Str body;
    int polls, responses;
    bool may_end; // llama.cpp's streams end with a result or an error, and no [DONE]
    bool deletes, events_begun, done;
};

static void require_json(Str text) {
    Json *value = NULL;
    REQUIRE(utf8_is_valid(text) && json_parse(text, &value, &(Error){{0}}) == STATUS_OK);
    int64_t code = 0;
    json_to_int64(json_get(json_get(value, "error"), "code"), &code);
    REQUIRE(code < 500);
    json_free(&value);
}

const char *http_method(const HttpExchange *exchange) {
    return exchange->deletes ? "DELETE" : exchange->body.size > 0 ? "POST" : "GET";
}

const char *http_path(const HttpExchange *exchange) {
    return buffer_str(&exchange->path).data;
}

const char *http_untidied_path(const HttpExchange *exchange) {
    return http_path(exchange);
}

// The header's text is the query too, as NAME=VALUE with spaces between.
bool http_query(const HttpExchange *exchange, const char *name, char *value, size_t size) {
    const char *at = strstr(buffer_str(&exchange->header).data, name);
    const bool is_there = at && at[strlen(name)] == '=';
    at = is_there ? at + strlen(name) + 1 : "";
    snprintf(value, size, "%.*s", (int)strcspn(at, " "), at);
    return is_there;
}

const char *http_client_address(const HttpExchange *exchange) {
    (void)exchange;
    return "fuzzer";
}

const char *http_header(const HttpExchange *exchange, const char *name) {
    return strcmp(name, "X-Api-Key") == 0 ? "key" : buffer_str(&exchange->header).data;
}

BodyResult http_read_body(HttpExchange *exchange, size_t max_size, Buffer *body) {
    if (exchange->body.size > max_size)
        return BODY_TOO_LARGE;
    buffer_append(body, exchange->body);
    return BODY_COMPLETE;
}

bool http_client_left(HttpExchange *exchange) {
    return ++exchange->polls > PATIENCE;
}

bool http_client_is_behind(const HttpExchange *exchange) {
    (void)exchange;
    return false;
}

static void require_no_response_yet(const HttpExchange *exchange) {
    REQUIRE(exchange->responses == 0 && !exchange->events_begun);
}

void http_add_header(HttpExchange *exchange, const char *name, const char *value) {
    require_no_response_yet(exchange);
    REQUIRE(*name && value);
}

void http_name_response(HttpExchange *exchange, const char *id) {
    http_add_header(exchange, "X-Request-Id", id);
}

void http_close_after(HttpExchange *exchange) {
    require_no_response_yet(exchange);
}

void http_respond_in_part(HttpExchange *exchange, const char *content_type, Str part) {
    (void)content_type;
    require_no_response_yet(exchange);
    buffer_append(&exchange->response, part);
}

void http_respond(HttpExchange *exchange, int code, const char *content_type, Str body) {
    http_respond_in_part(exchange, content_type, body);
    REQUIRE(code < 500);
    exchange->responses++;
    if (strcmp(content_type, "application/json") == 0)
        require_json(buffer_str(&exchange->response));
}

void http_begin_events(HttpExchange *exchange) {
    require_no_response_yet(exchange);
}

bool http_events_begun(const HttpExchange *exchange) {
    return exchange->events_begun;
}

void http_send_event(HttpExchange *exchange, Str data) {
    REQUIRE(!exchange->done && exchange->responses == 0 && strcspn(data.data, "\r\n") == data.size);
    exchange->events_begun = true;
    exchange->done = str_is(data, "[DONE]");
    if (!exchange->done)
        require_json(data);
    exchange->may_end =
        !strstr(http_path(exchange), "/v1/") && !strstr(data.data, "\"stop\":false");
}

void http_send_named_event(HttpExchange *exchange, const char *name, Str data) {
    static const char *const last[] = {"error", "message_stop", "response.completed",
                                       "response.failed", "response.incomplete"};
    http_send_event(exchange, data);
    for (size_t i = 0; i < COUNT_OF(last); i++)
        exchange->done |= strcmp(name, last[i]) == 0;
}

bool http_heartbeat_is_due(const HttpExchange *exchange) {
    return exchange->events_begun && exchange->polls % 8 == 0;
}

void http_heartbeat(HttpExchange *exchange) {
    REQUIRE(!exchange->done);
}

void http_end_events(HttpExchange *exchange) {
    REQUIRE(exchange->done || exchange->may_end);
    exchange->responses++;
}

static Service service;

static void stop_service(void) {
    engine_close(&service.model.engine);
    service_free(&service);
}

// Copies one of the miniature's files, with `addition` after the first `mark`.
static void copy_file(const char *name, Str mark, Str addition) {
    char *path = mem_format("tests/fixtures/miniature/%s", name);
    Buffer old = {0}, new = {0};
    REQUIRE(file_read(path, SIZE_MAX, &old, &(Error){{0}}) == STATUS_OK);
    const size_t cut = str_find(buffer_str(&old), mark) + mark.size;
    buffer_printf(&new, "%.*s%.*s%s", (int)cut, old.data, STR_ARG(addition), old.data + cut);
    scratch_write(name, buffer_str(&new));
    buffer_free(&old);
    buffer_free(&new);
    free(path);
}

// With the tokens that /infill needs.
static const char *copy_model(void) {
    static const char *const files[] = {"config.json", "generation_config.json",
                                        "tokenizer_config.json", "chat_template.jinja"};
    static const char *const names[] = {"fim_prefix", "fim_middle", "fim_suffix", "file_sep"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        copy_file(files[i], STR(""), STR(""));
    Buffer tokens = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        buffer_printf(&tokens, "{\"id\": %zu, \"content\": \"<|%s|>\", \"special\": true},",
                      914 + i, names[i]);
    copy_file("tokenizer.json", STR("\"added_tokens\":["), buffer_str(&tokens));
    buffer_free(&tokens);
    return scratch_folder();
}

// The miniature's tokenizer and template, on one layer of random weights.
static void start_service(void) {
    static const char *const names[] = {"model"}, *keys[] = {"key"};
    const EngineOptions engine_options = {
        .model = copy_model(),
        .load_format = LOAD_DUMMY,
        .hf_overrides =
            json_literal("{\"num_hidden_layers\": 1, \"layer_types\": [\"full_attention\"], "
                         "\"hidden_size\": 32, \"moe_intermediate_size\": 16, "
                         "\"shared_expert_intermediate_size\": 16}"),
        .reasoning_parser = REASONING_PARSER_QWEN3,
        .scheduling_policy = SCHEDULE_PRIORITY,
        .threads = 1,
        .store_bytes = 16 << 10,
        .max_model_len = 512,
        .max_num_seqs = 4,
    };
    const ServiceOptions options = {
        .access = {.keys = {keys, .count = 1},
                   .allowed_origins = json_literal("[\"http://page\"]"),
                   .allowed_methods = json_literal("[\"*\"]"),
                   .allowed_headers = json_literal("[\"*\"]")},
        .root_path = "/root",
        .max_requests = 1,
        .max_logprobs = 20,
    };
    log_set_level(LOG_ERROR);
    ServedModel model = {.source = names[0],
                         .names = names,
                         .name_count = 1,
                         .reasoning_fields = FIELD_REASONING | FIELD_REASONING_CONTENT};
    Error error;
    REQUIRE(engine_open(&engine_options, &model.engine, &error) == STATUS_OK);
    REQUIRE(service_init(&service, &options, &error) == STATUS_OK);
    service_start(&service, model);
    atexit(stop_service);
}

static void take_line(Str *text, Buffer *line) {
    const size_t end = str_find(*text, STR("\n"));
    buffer_append(line, end == STR_NOT_FOUND ? *text : str_slice(*text, 0, end));
    *text = end == STR_NOT_FOUND ? STR("") : str_slice(*text, end + 1, text->size);
}

// Gives the response's body, unless that was a stream.
static Buffer send_request(Str input) {
    const bool deletes = str_starts_with(input, STR("-"));
    HttpExchange exchange = {.body = str_slice(input, deletes, input.size), .deletes = deletes};
    take_line(&exchange.body, &exchange.path);
    take_line(&exchange.body, &exchange.header);
    service_handlers(&service).handle(&service, &exchange);
    REQUIRE(exchange.responses == 1 && service.budget.used == 0);
    buffer_free(&exchange.path);
    buffer_free(&exchange.header);
    return exchange.response;
}

static void replace(Buffer *text, Str placeholder, const Json *object) {
    Buffer result = {0};
    Str rest = buffer_str(text);
    for (size_t at; (at = str_find(rest, placeholder)) != STR_NOT_FOUND;) {
        buffer_append(&result, str_slice(rest, 0, at));
        buffer_append(&result, json_string(json_get(object, "id")));
        rest = str_slice(rest, at + placeholder.size, rest.size);
    }
    buffer_append(&result, rest);
    buffer_free(text);
    *text = result;
}

static void fill_in_ids(Buffer *input) {
    Buffer text = send_request(
        STR("/v1/responses\n\n{\"input\": \"a\", \"max_output_tokens\": 1, \"temperature\": 0, "
            "\"enable_thinking\": false, \"allowed_token_ids\": [64]}"));
    Json *response = NULL;
    REQUIRE(json_parse(buffer_str(&text), &response, &(Error){{0}}) == STATUS_OK);
    replace(input, STR("$RESPONSE"), response);
    replace(input, STR("$ITEM"), json_first(json_get(response, "output")));
    json_free(&response);
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!service.model.engine)
        start_service();
    Buffer input = {0};
    buffer_append(&input, (Str){(const char *)data, size});
    if (memchr(buffer_str(&input).data, '$', size))
        fill_in_ids(&input);
    Buffer response = send_request(buffer_str(&input));
    buffer_free(&response);
    buffer_free(&input);
    return 0;
}
