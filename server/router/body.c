#include "server/router/body.h"

#include <strings.h>

#include "engine/base/utf8.h"

enum {
    MAX_BODY_VALUES = 1 << 21, // each takes about 100 bytes once parsed
    SMALL_BODY_BYTES = 256 << 10,
};

static bool is_escaped_punctuation(const char *at) {
    return *at == '\\' &&
           (strncasecmp(at, "\\u002c", 6) == 0 || strncasecmp(at, "\\u005b", 6) == 0 ||
            strncasecmp(at, "\\u007b", 6) == 0);
}

// An upper bound. It counts inside strings too, since a call's arguments are JSON within one.
static size_t count_values(Str json) {
    size_t count = 0;
    for (size_t at = 0; at < json.size; at++)
        count += json.data[at] == ',' || json.data[at] == '[' || json.data[at] == '{' ||
                 is_escaped_punctuation(json.data + at);
    return count;
}

static Status parse_body(Call *call, BodyResult result, Str text) {
    if (result == BODY_TOO_LARGE)
        return CALL_FAIL(call, 413, NULL, "the body is larger than %d MiB; send less at a time",
                         MAX_BODY_BYTES >> 20);
    if (result == BODY_REFUSED)
        return call_claim(call, 0);
    if (result == BODY_BROKEN)
        return REJECT(call, NULL, "the body is cut short or badly chunked; send it again");
    const size_t values = count_values(text);
    if (values > MAX_BODY_VALUES)
        return CALL_FAIL(call, 413, NULL, "the body has more than %d values; send less at a time",
                         MAX_BODY_VALUES);
    Error error;
    if (json_parse(text, &call->body, &error) != STATUS_OK)
        return REJECT(call, NULL, "%s; send a JSON object as the body", error.message);
    if (json_type(call->body) != JSON_OBJECT)
        return REJECT(call, NULL, "the body is not a JSON object; send one");
    // In a prompt, a bad byte takes three, and a value may gain a space or some digits.
    const size_t written = (utf8_is_valid(text) ? 1 : 3) * text.size + 4 * values;
    return call_claim(call, TEXT_COPIES * written);
}

Status call_read_body(Call *call) {
    Buffer text = {0};
    BodyResult result = http_read_body(call->http, SMALL_BODY_BYTES, &text);
    call->account.is_large = result == BODY_TOO_LARGE;
    if (call->account.is_large)
        result = http_read_body(call->http, MAX_BODY_BYTES, &text);
    call->body_bytes = text.size;
    const Status status = parse_body(call, result, buffer_str(&text));
    buffer_free(&text);
    account_release(&call->account, call->body_bytes);
    return status;
}
