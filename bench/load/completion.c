#include "bench/load/completion.h"

#include <limits.h>

#include "engine/base/clock.h"
#include "engine/base/sizes.h"

// Each server ignores the fields that are meant for another.
void completion_write_request(Buffer *out, const char *model, Load load, const Timeline *timeline) {
    const Sampling sampling = TRIAL_SAMPLING;
    buffer_append(out, STR("{\"model\":"));
    json_write_string(out, str_from(model));
    buffer_printf(out,
                  ",\"max_tokens\":%d,\"ignore_eos\":true,\"seed\":%d,\"temperature\":%g,"
                  "\"top_k\":%d,\"top_p\":1,\"min_p\":0,\"repetition_penalty\":1,"
                  "\"presence_penalty\":0,\"stream\":true,"
                  "\"stream_options\":{\"include_usage\":true,\"continuous_usage_stats\":true},"
                  "\"cache_salt\":\"%d-%.9f\",",
                  load.output_len, timeline->seed, sampling.temperature, sampling.top_k,
                  timeline->seed, clock_seconds());
    buffer_append(out, STR("\"cache_prompt\":false,\"timings_per_token\":true," // llama.cpp's
                           "\"samplers\":[\"top_k\",\"temperature\"],\"prompt\":"));
    for (int i = 0; i < load.input_len; i++)
        buffer_printf(out, "%c%d", i == 0 ? '[' : ',', timeline->prompt[i]);
    buffer_append(out, STR("]}"));
}

void completion_explain(Str body, Error *error) {
    AUTO(json_free) Json *root = NULL;
    json_parse(body, &root, error);
    const Json *details = json_get(root, "error") ? json_get(root, "error") : root;
    const Json *message = json_get(details, "message") ? json_get(details, "message") : details;
    const Str text = json_string(message).size > 0 ? json_string(message) : str_trim(body);
    error_set(error, "%.*s", (int)MIN(text.size, 400), text.data);
}

// Leaves `*count` as it is if there is none.
static bool read_count(const Json *object, const char *key, int *count) {
    int64_t value;
    if (!json_to_int64(json_get(object, key), &value) || value < 0 || value > INT_MAX)
        return false;
    *count = (int)value;
    return true;
}

static void read_chunk(CompletionReader *reader, const Json *chunk, double time) {
    Timeline *timeline = reader->timeline;
    const Json *usage = json_get(chunk, "usage"), *timings = json_get(chunk, "timings");
    const Json *choice = json_first(json_get(chunk, "choices"));
    read_count(usage, "prompt_tokens", &timeline->prompt_tokens);
    read_count(json_get(usage, "prompt_tokens_details"), "cached_tokens", &timeline->cached_tokens);
    const bool has_count = read_count(usage, "completion_tokens", &reader->total_tokens) ||
                           read_count(timings, "predicted_n", &reader->total_tokens);
    if (timeline->arrival_count == 0)
        reader->counts_tokens = has_count;
    reader->is_finished |= json_get(choice, "finish_reason") != NULL;

    const double before = timeline_tokens(timeline);
    const double now = reader->counts_tokens ? reader->total_tokens
                                             : before + (json_get_string(choice, "text").size > 0);
    if (now > before)
        timeline_add(timeline, (Arrival){time, now});
}

Status completion_read_line(CompletionReader *reader, Str line, double time, Error *error) {
    const bool is_error = str_starts_with(line, STR("error:"));
    if (!is_error && !str_starts_with(line, STR("data:")))
        return STATUS_OK;
    const Str data = str_trim(str_rest(line, str_find(line, STR(":")) + 1));
    if (str_is(data, "[DONE]"))
        return STATUS_OK;
    AUTO(json_free) Json *chunk = NULL;
    const bool is_sound =
        !is_error && json_parse(data, &chunk, error) == STATUS_OK && !json_get(chunk, "error");
    if (is_sound)
        read_chunk(reader, chunk, time);
    if (!is_sound) {
        completion_explain(data, error);
        error_prefix(error, "a reply broke off with");
        return STATUS_IO;
    }
    if (timeline_tokens(reader->timeline) > 2.0 * reader->output_len)
        return FAIL(error, STATUS_IO,
                    "a reply runs far past max_tokens; use a server that heeds it");
    return STATUS_OK;
}

Status completion_end(CompletionReader *reader, Error *error) {
    Timeline *timeline = reader->timeline;
    if (timeline->arrival_count == 0)
        return FAIL(error, STATUS_IO,
                    "a reply had no tokens; check that the server streams /v1/completions");
    if (!reader->is_finished)
        return FAIL(error, STATUS_IO, "a reply ended with no finish_reason; see the server's log");
    const double chunks = timeline_tokens(timeline);
    if (!reader->counts_tokens && reader->total_tokens > 0)
        for (size_t i = 0; i < timeline->arrival_count; i++)
            timeline->arrivals[i].tokens =
                timeline->arrivals[i].tokens * reader->total_tokens / chunks;
    return STATUS_OK;
}
