#include "server/api/call_log.h"

#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

enum {
    MAX_PATH_BYTES = 100,

    // Of a text, once it is escaped. Docker cuts a line at 16 KiB and journald at 48, and the rest
    // would pass for a line of its own.
    MAX_PART_BYTES = 12 << 10,
    ESCAPE_BYTES = 6,
};

static const double least_shown_seconds = 0.0005;

static bool is_listed(Words list, Str path) {
    for (size_t i = 0; i < list.count; i++)
        if (str_is(path, list.items[i]))
            return true;
    return false;
}

static void add_if_any(LogFields *fields, const char *name, double seconds) {
    if (seconds >= least_shown_seconds)
        log_add_seconds(fields, name, seconds);
}

// Scripts may count on the order of the fields up to `total`.
static void add_progress(LogFields *fields, const Progress *progress) {
    const double now = clock_seconds();
    const bool is_submitted = progress->submitted > 0, has_started = progress->started > 0;
    const bool has_token = progress->first_token > 0;
    if (is_submitted) {
        log_add_count(fields, "prompt_tokens", progress->prompt_tokens);
        log_add_count(fields, "completion_tokens", progress->generated);
        log_add_seconds(fields, "queue",
                        (has_started ? progress->started : progress->ended) - progress->submitted);
    }
    if (has_token)
        log_add_seconds(fields, "first_token", progress->first_token - progress->arrived);
    log_add_seconds(fields, "total", now - progress->arrived);
    if (!is_submitted)
        return;

    log_add_count(fields, "cached_tokens", progress->cached_tokens);
    log_add_text(fields, "finish_reason",
                 str_from(progress->awaits_tools ? "tool_calls" : finish_names[progress->finish]));
    log_add_seconds(fields, "prepare", progress->submitted - progress->arrived);
    if (has_started)
        log_add_seconds(fields, "prefill",
                        (has_token ? progress->first_token : progress->ended) - progress->started);
    if (has_token)
        log_add_seconds(fields, "decode", progress->ended - progress->first_token);
    log_add_seconds(fields, "send", now - progress->ended);
    for (int cause = 0; cause < WAIT_CAUSES; cause++)
        add_if_any(fields, wait_names[cause].field, progress->waits.seconds[cause]);
}

// Of the client's own text it holds only the id, and an unknown path up to where a query or a
// password might begin.
void call_log_end(const Call *call, const char *route_path, bool is_probe) {
    const LogOptions *options = &call->service->options.log;
    const Failure *failure = &call->failure;
    const char *asked = http_path(call->http), *client = http_client_address(call->http);
    const Str path = route_path ? str_from(route_path)
                                : (Str){asked, MIN(strcspn(asked, " :;&=#"), MAX_PATH_BYTES)};
    const int code = call_code(call);
    const LogLevel level = is_probe      ? LOG_DEBUG
                           : code == 503 ? LOG_WARNING
                           : code == 500 ? LOG_ERROR
                                         : LOG_INFO;
    if (options->no_access_log || level < options->access_level || !log_shows(level) ||
        is_listed(options->quiet_paths, path))
        return;

    LogFields fields = {0};
    log_add_text(&fields, "client", str_from(client));
    log_add_text(&fields, "method", str_from(http_method(call->http)));
    log_add_text(&fields, "path", path);
    log_add_count(&fields, "status", code);
    fields.in_message = fields.count;
    log_add_text(&fields, "id", str_from(call->id));
    if (failure->param)
        log_add_text(&fields, "param", str_from(failure->param));
    add_progress(&fields, &call->progress);
    if (call->images.count > 0) {
        log_add_count(&fields, "images", call->images.count);
        log_add_seconds(&fields, "image_intake", call->images.seconds);
    }
    if (failure->code)
        log_add_text(&fields, "error",
                     str_from(options->prompts ? failure->error.message : call->redacted.message));
    log_fields(level, &fields, "%s %.16s %.*s %d", client, http_method(call->http), STR_ARG(path),
               code);
}

// Special tokens are spelled out. A model with no tokenizer has its ids logged.
static Buffer spell(const Call *call, const Token *ids, size_t count) {
    Buffer text = {0};
    for (size_t i = 0; i < count; i++) {
        if (engine_info(call->engine)->has_tokenizer)
            buffer_append(&text, engine_token_bytes(call->engine, ids[i]));
        else
            buffer_printf(&text, "%s%d", i > 0 ? " " : "", ids[i]);
    }
    const int most = call->service->options.log.max_characters;
    size_t end = 0;
    for (int i = 0; i < most && end < text.size; i++)
        utf8_next(buffer_str(&text), &end);
    if (most >= 0 && end < text.size)
        buffer_truncate(&text, end);
    return text;
}

static size_t part_size(Str text) {
    size_t at = 0;
    for (size_t escaped = 0; at < text.size && escaped < MAX_PART_BYTES;) {
        const size_t start = at;
        const int32_t code_point = utf8_next(text, &at);
        const bool is_plain =
            !utf8_is_control(code_point) && code_point != '"' && code_point != '\\';
        escaped += is_plain ? at - start : ESCAPE_BYTES;
    }
    return at;
}

// `own` are the fields that each of its lines begins with.
static void log_text(const char *kind, const LogFields *own, Str text) {
    for (size_t part = 0; part == 0 || text.size > 0; part++) {
        const size_t size = part_size(text);
        LogFields fields = *own;
        if (part > 0 || size < text.size)
            log_add_count(&fields, "part", part);
        log_add_text(&fields, "text", str_slice(text, 0, size));
        log_fields(LOG_INFO, &fields, "%s", kind);
        text = str_rest(text, size);
    }
}

static LogFields name_choice(const Call *call, size_t choice) {
    LogFields fields = {0};
    log_add_text(&fields, "id", str_from(call->id));
    log_add_count(&fields, "choice", choice);
    return fields;
}

// Choices that share a prompt log it once.
void call_log_prompt(Call *call, size_t choice, const Request *request) {
    if (!call->service->options.log.prompts || !log_shows(LOG_INFO))
        return;
    Buffer text = spell(call, request->prompt, request->prompt_count);
    if (choice == 0 || !str_equal(buffer_str(&text), buffer_str(&call->logged_prompt))) {
        LogFields fields = name_choice(call, choice);
        log_add_number(&fields, "temperature", request->sampling.temperature, 2, "");
        log_add_number(&fields, "top_p", request->sampling.top_p, 2, "");
        log_add_number(&fields, "top_k", request->sampling.top_k, 0, "");
        if (request->max_tokens != MAX_TOKENS_FILL_CONTEXT)
            log_add_count(&fields, "max_tokens", request->max_tokens);
        log_text("prompt", &fields, buffer_str(&text));
    }
    buffer_free(&call->logged_prompt);
    call->logged_prompt = text;
}

void call_log_reply(const Call *call, size_t choice, const TokenList *reply) {
    if (!call->service->options.log.outputs)
        return;
    AUTO(buffer_free) Buffer text = spell(call, reply->ids, reply->count);
    const LogFields fields = name_choice(call, choice);
    log_text("output", &fields, buffer_str(&text));
}
