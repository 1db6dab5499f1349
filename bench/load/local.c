#include "bench/load/local.h"

#include <poll.h>

#include "engine/base/clock.h"

static Status submit(Engine *engine, Load load, const Timeline *timeline, Stream **stream,
                     Error *error) {
    const Request request = {
        .prompt = timeline->prompt,
        .prompt_count = load.input_len,
        .max_tokens = load.output_len,
        .sampling = TRIAL_SAMPLING,
        .has_seed = true,
        .seed = timeline->seed,
        .ignore_eos = true,
    };
    return engine_submit(engine, &request, stream, error);
}

// Takes the events that there are, and closes the stream after its last.
static Status read_events(Engine *engine, Stream **stream, int timeout_ms, Timeline *timeline,
                          Error *error) {
    for (Event event; *stream && engine_next_event(*stream, timeout_ms, &event); timeout_ms = 0) {
        if (event.finish == FINISH_ERROR)
            return FAIL(error, STATUS_INVALID, "%s", engine_explain_error(engine));
        if (event.kind == EVENT_TOKEN)
            timeline_add(timeline, (Arrival){event.time, timeline_tokens(timeline) + 1});
        timeline->cached_tokens = event.reuse.exact + event.reuse.approximate;
        if (event.finish != FINISH_NONE)
            engine_close_stream(stream);
    }
    return STATUS_OK;
}

// Events carry their own times, so it is enough to wait for the first stream that is still open.
static Status drive(Engine *engine, Trial *trial, Stream **streams, Error *error) {
    const int count = trial->load.concurrency;
    trial->start = clock_seconds();
    for (int first = 0, sent = 0; first < count && trial_goes_on(trial);) {
        for (; trial_until_due(trial, sent) <= 0; sent++)
            TRY(submit(engine, trial->load, &trial->timelines[sent], &streams[sent], error));
        const int wait_ms = trial_wait_ms(trial, sent);
        if (first == sent)
            poll(NULL, 0, wait_ms);
        for (int i = first; i < sent; i++)
            TRY(read_events(engine, &streams[i], i == first ? wait_ms : 0, &trial->timelines[i],
                            error));
        while (first < sent && !streams[first])
            first++;
    }
    return STATUS_OK;
}

Status local_run(Engine *engine, Trial *trial, Error *error) {
    Stream **streams = mem_alloc(trial->load.concurrency, sizeof(Stream *));
    const Status status = drive(engine, trial, streams, error);
    for (int i = 0; i < trial->load.concurrency; i++)
        engine_close_stream(&streams[i]);
    free((void *)streams);
    return status;
}
