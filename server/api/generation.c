#include "server/api/generation.h"

enum {
    WAIT_MS = 100 // how long a lost client or a shutdown may go unnoticed
};

Status generation_submit(Generation *generation, const Request *request) {
    Call *call = generation->call;
    Stream *stream;
    Error error;
    TRY(call_relay(call, NULL, engine_submit(call->engine, request, &stream, &error), &error));
    generation->streams = mem_grow(generation->streams, &generation->capacity,
                                   generation->count + 1, sizeof(Stream *));
    generation->streams[generation->count++] = stream;
    return STATUS_OK;
}

// Takes a ready event from the streams in turn, or else waits on the oldest. Running requests
// advance in the same step, so when that one wakes us the others have events too.
static bool take_event(Generation *generation, size_t *index, Event *event) {
    for (size_t tries = 0; tries < generation->count; tries++) {
        *index = generation->turn++ % generation->count;
        Stream *stream = generation->streams[*index];
        if (stream && engine_next_event(stream, 0, event))
            return true;
    }
    *index = generation->oldest;
    return engine_next_event(generation->streams[*index], WAIT_MS, event);
}

Status generation_next(Generation *generation, size_t *index, Event *event) {
    Call *call = generation->call;
    do {
        TRY(call_check_ready(call));
        if (http_client_left(call->http))
            return REJECT(call, NULL, "the client closed the connection");
        http_heartbeat(call->http);
    } while (!take_event(generation, index, event));

    if (event->kind != EVENT_END)
        return STATUS_OK;
    event->stop_string = STR(""); // it goes with the stream; the last token has reported it
    engine_close_stream(&generation->streams[*index]);
    while (!generation_is_over(generation) && !generation->streams[generation->oldest])
        generation->oldest++;
    if (event->finish == FINISH_ERROR)
        return CALL_FAIL(call, 500, NULL,
                         "the model's output was not finite; check that its files are intact");
    return STATUS_OK;
}

void generation_close(Generation *generation) {
    for (size_t i = 0; i < generation->count; i++)
        if (generation->streams[i])
            engine_close_stream(&generation->streams[i]);
    free(generation->streams);
    *generation = (Generation){0};
}
