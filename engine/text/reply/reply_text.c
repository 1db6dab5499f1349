#include "engine/text/reply/reply_text.h"

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

// Knuth-Morris-Pratt, so that long stop strings cost no more for each byte than short ones.
static size_t match_byte(const StopString *stop, size_t matched, char byte) {
    while (matched > 0 && (matched == stop->text.size || stop->text.data[matched] != byte))
        matched = stop->fallback[matched - 1];
    return matched + (stop->text.data[matched] == byte);
}

ReplyText reply_text_create(const Str *stops, size_t stop_count, bool keep_stop) {
    ReplyText reply = {.stop_count = stop_count, .keep_stop = keep_stop};
    reply.stops = arena_alloc(&reply.arena, stop_count, sizeof *reply.stops);
    for (size_t i = 0; i < stop_count; i++) {
        StopString *stop = &reply.stops[i];
        const size_t size = stops[i].size;
        stop->text = arena_copy(&reply.arena, stops[i]);
        stop->fallback = arena_alloc(&reply.arena, size, sizeof *stop->fallback);
        for (size_t at = 1; at < size; at++)
            stop->fallback[at] = match_byte(stop, stop->fallback[at - 1], stop->text.data[at]);
    }
    return reply;
}

void reply_text_free(ReplyText *reply) {
    arena_free(&reply->arena);
    buffer_free(&reply->broken);
    buffer_free(&reply->text);
}

ReleasedText reply_text_add(ReplyText *reply, Str bytes, bool may_stop, bool is_last) {
    buffer_drop_front(&reply->text, reply->released);
    const size_t first_new = reply->text.size;

    buffer_append(&reply->broken, bytes);
    const Str raw = buffer_str(&reply->broken);
    const size_t whole = is_last ? raw.size : utf8_complete_size(raw);
    utf8_append_repaired(&reply->text, str_slice(raw, 0, whole));
    buffer_drop_front(&reply->broken, whole);

    const Str text = buffer_str(&reply->text);
    for (size_t at = first_new; at < text.size; at++) {
        for (StopString *stop = reply->stops; stop < reply->stops + reply->stop_count; stop++) {
            stop->matched = match_byte(stop, stop->matched, text.data[at]);
            if (may_stop && stop->matched == stop->text.size) {
                const size_t end = reply->keep_stop ? at + 1 : at + 1 - stop->matched;
                return (ReleasedText){str_slice(text, 0, end), stop->text};
            }
        }
    }

    size_t held = 0;
    for (StopString *stop = reply->stops; stop < reply->stops + reply->stop_count; stop++) {
        if (is_last)
            stop->matched = 0;
        held = MAX(held, reply->keep_stop ? 0 : stop->matched);
    }
    reply->released = text.size - held;
    return (ReleasedText){str_slice(text, 0, reply->released), STR("")};
}
