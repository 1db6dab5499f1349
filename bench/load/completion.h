// The bodies of /v1/completions: a trial's request, and the stream of events that answers it.
#pragma once

#include "bench/load/trial.h"

void completion_write_request(Buffer *out, const char *model, Load load, const Timeline *timeline);

// Zero all but the first two members.
typedef struct {
    Timeline *timeline;
    int output_len;
    bool counts_tokens; // each chunk says how many there have been; or else it is taken to be one
    bool is_finished;
    int total_tokens; // the last count that the server gave
} CompletionReader;

Status completion_read_line(CompletionReader *reader, Str line, double time, Error *error);

// After the last line.
Status completion_end(CompletionReader *reader, Error *error);

// Sets `error` to what a server says in the body of a refusal, be that JSON or not.
void completion_explain(Str body, Error *error);
