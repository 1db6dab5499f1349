// The numbers of fields are those of opentelemetry/proto's trace.proto and common.proto.
#include "server/monitor/otlp.h"

#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/random_id.h"
#include "engine/base/utf8.h"
#include "server/monitor/protobuf.h"

enum {
    MAX_STATE_BYTES = 512, // what W3C asks to be passed on
    SPAN_KIND_SERVER = 2,
    STATUS_CODE_ERROR = 2,
};

// A collector refuses the whole batch for one string that is not UTF-8.
static void put_string(Buffer *out, int field, const char *text) {
    Buffer repaired = {0};
    utf8_append_repaired(&repaired, str_from(text));
    proto_message(out, field, &repaired);
}

// Frees `value`.
static void add_attribute(Attributes *attributes, const char *key, Buffer *value) {
    Buffer pair = {0};
    put_string(&pair, 1, key);
    proto_message(&pair, 2, value);
    proto_message(&attributes->encoded, attributes->field, &pair);
}

void attribute_text(Attributes *attributes, const char *key, const char *text) {
    Buffer value = {0};
    put_string(&value, 1, text);
    add_attribute(attributes, key, &value);
}

void attribute_integer(Attributes *attributes, const char *key, int64_t integer) {
    Buffer value = {0};
    proto_integer(&value, 3, (uint64_t)integer);
    add_attribute(attributes, key, &value);
}

void attribute_double(Attributes *attributes, const char *key, double number) {
    Buffer value = {0};
    proto_double(&value, 4, number);
    add_attribute(attributes, key, &value);
}

// Reads `size` bytes in lower-case hex, and the dash after them unless the text ends there.
static bool read_hex(const char **text, uint8_t *bytes, size_t size) {
    if (strspn(*text, "0123456789abcdef") != 2 * size)
        return false;
    for (size_t i = 0; i < size; i++, *text += 2)
        bytes[i] = (uint8_t)strtoul((char[]){(*text)[0], (*text)[1], 0}, NULL, 16);
    return !**text || *(*text)++ == '-';
}

TraceContext trace_context_read(const char *traceparent, const char *tracestate) {
    static const uint8_t zeros[16];
    TraceContext context = {.has_parent = true};
    uint8_t version, flags;
    const char *at = traceparent;
    if (read_hex(&at, &version, 1) && read_hex(&at, context.trace_id, 16) &&
        read_hex(&at, context.parent_id, 8) && read_hex(&at, &flags, 1) && version != 0xFF &&
        (version > 0 || !*at) && memcmp(context.trace_id, zeros, 16) != 0 &&
        memcmp(context.parent_id, zeros, 8) != 0) {
        context.is_sampled = flags & 1;
        context.state = strlen(tracestate) <= MAX_STATE_BYTES ? tracestate : "";
        return context;
    }
    context = (TraceContext){.state = ""};
    const RandomId id = random_id();
    memcpy(context.trace_id, id.bits, sizeof context.trace_id);
    return context;
}

static uint64_t unix_nanoseconds(double time) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)(now.tv_sec * INT64_C(1000000000) + now.tv_nsec -
                      (int64_t)(1e9 * (clock_seconds() - time)));
}

void otlp_append_span(Buffer *spans, const TraceSpan *span) {
    const TraceContext *context = &span->context;
    const RandomId id = random_id();
    const uint64_t start = unix_nanoseconds(span->start);
    Buffer out = {0};
    proto_bytes(&out, 1, (Str){(const char *)context->trace_id, sizeof context->trace_id});
    proto_bytes(&out, 2, (Str){(const char *)id.bits, sizeof context->parent_id});
    put_string(&out, 3, context->state);
    if (context->has_parent)
        proto_bytes(&out, 4, (Str){(const char *)context->parent_id, sizeof context->parent_id});
    put_string(&out, 5, span->name);
    proto_integer(&out, 6, SPAN_KIND_SERVER);
    proto_fixed64(&out, 7, start);
    proto_fixed64(&out, 8, start + (uint64_t)(1e9 * (span->end - span->start)));
    buffer_append(&out, buffer_str(&span->attributes.encoded));
    if (span->error) {
        Buffer status = {0};
        put_string(&status, 2, span->error);
        proto_integer(&status, 3, STATUS_CODE_ERROR);
        proto_message(&out, 15, &status);
    }
    proto_message(spans, 2, &out);
}

void otlp_append_request(Buffer *out, const Attributes *resource, Str spans) {
    Buffer scope = {0}, scope_spans = {0}, resource_spans = {0};
    put_string(&scope, 1, "tessera");
    put_string(&scope, 2, TESSERA_VERSION);
    proto_message(&scope_spans, 1, &scope);
    buffer_append(&scope_spans, spans);
    proto_bytes(&resource_spans, 1, buffer_str(&resource->encoded));
    proto_message(&resource_spans, 2, &scope_spans);
    proto_message(out, 1, &resource_spans);
}
