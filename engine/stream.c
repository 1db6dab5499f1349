// A request's life: it becomes a job of one replica, whose reports become events with text.
#include "engine/base/clock.h"
#include "engine/internal.h"
#include "engine/text/reply/reply_text.h"

// Text is made on the reader's thread, so none of it delays a step.
struct Stream {
    Engine *engine;
    Generator *generator;
    Job *job; // NULL once the reply is over
    ReplyText reply;
    ReplyParser *parser;      // reads a chat in its place
    TokenList stop_token_ids; // the request's own
    bool skip_special_tokens, include_stop;
    int tokens_read, min_tokens;
    double start_time;       // kept once the job has gone
    PromptProgress progress; // likewise
    Report report;           // the last event points into it
    Event end;
    Waits waits; // kept once the job has gone
};

// A word has other tokens after a space than at the start of a line.
static Status forbid_word(const Engine *engine, Job *job, Str word, Error *error) {
    while (str_starts_with(word, STR(" ")))
        word = str_rest(word, 1);
    if (word.size == 0)
        return FAIL(error, STATUS_INVALID, "bad_words holds a blank word; remove it");
    AUTO(buffer_free) Buffer spaced = {0};
    buffer_append_byte(&spaced, ' ');
    buffer_append(&spaced, word);
    const Str spellings[] = {word, buffer_str(&spaced)};
    Status status = STATUS_OK;
    for (size_t i = 0; i < COUNT_OF(spellings) && status == STATUS_OK; i++) {
        TokenList phrase = {0};
        status = engine_tokenize(engine, spellings[i], false, &phrase, error);
        job_forbid(job, phrase);
    }
    return status;
}

// A phrase with an id that has no token cannot come up.
static void forbid_phrases(const Engine *engine, Job *job, const Phrases *phrases) {
    TokenList phrase = {0};
    bool can_come = true;
    for (const Token *id = phrases->ids; id < phrases->ids + phrases->count; id++) {
        if (*id >= 0) {
            token_list_push(&phrase, *id);
            can_come &= *id < engine->info.token_count;
            continue;
        }
        if (can_come)
            job_forbid(job, phrase);
        else
            token_list_free(&phrase);
        phrase = (TokenList){0};
        can_come = true;
    }
}

static Status constrain(Engine *engine, const Request *request, Job *job, Error *error) {
    const GrammarSpec spec = {request->form, request->chat, engine->chat.traits.syntax};
    if (!grammar_spec_binds(spec))
        return STATUS_OK;
    TRY(engine_need_tokenizer(engine, error));
    if (request->allowed_token_count > 0)
        return FAIL(error, STATUS_INVALID,
                    "allowed_token_ids cannot be combined with structured output, a demanded call "
                    "or a strict tool; leave out one of the two");
    job_stop_at_eos(job, &engine->runtime.generation);
    return constraint_acquire(&engine->constraints, engine->tokenizer, spec, request->cache_salt,
                              &job->constraint, error);
}

static bool allows_calls(void *constraint, Str calls) {
    return constraint_allows(constraint, calls);
}

// Gives the job to the replica that would have the least to do: as a rule, the one with its prefix.
static Generator *route(Engine *engine, Job *job) {
    pthread_mutex_lock(&engine->routing);
    Generator *best = engine->generators[0];
    double least = INFINITY;
    for (int r = 0; r < engine->generator_count && engine->generator_count > 1; r++) {
        const double load = generator_load(engine->generators[r], job);
        if (load < least) {
            least = load;
            best = engine->generators[r];
        }
    }
    generator_submit(best, job);
    pthread_mutex_unlock(&engine->routing);
    return best;
}

static Status submit(Engine *engine, const Request *request, Stream **stream, Error *error) {
    TRY(job_check(request, &engine->info, error));
    TRY(chat_format_check_params(&engine->chat, request->chat, error));
    Job *job = job_create(request, &engine->info, &engine->runtime.generation);
    job->tokenizer = engine->tokenizer;
    forbid_phrases(engine, job, &engine->runtime.generation.suppressed);
    forbid_phrases(engine, job, &engine->runtime.generation.bad_words);
    ReplyParser *parser = NULL;
    Status status = STATUS_OK;
    if (request->images && request->images->count > 0)
        status = job_add_images(job, request->images, engine->runtime.multimodal.setup.image_token,
                                error);
    for (size_t i = 0; i < request->bad_word_count && status == STATUS_OK; i++)
        status = forbid_word(engine, job, request->bad_words[i], error);
    const double compiling_since = clock_seconds();
    if (status == STATUS_OK)
        status = constrain(engine, request, job, error);
    if (status == STATUS_OK && request->chat)
        parser = chat_format_begin_reply(&engine->chat, request,
                                         (CallCheck){allows_calls, job->constraint},
                                         &job->reasoning_budget);
    if (status != STATUS_OK) {
        job_free(job);
        return status;
    }
    if (job->constraint && reasoning_budget_may_answer(&job->reasoning_budget))
        constraint_resume(job->constraint, job->reasoning_budget.reasoning.quotation);
    job->awaits_mask = !job_prepare_mask(job, 0, &(int64_t){GRAMMAR_FUEL});
    if (job->constraint)
        job->waits.seconds[WAIT_GRAMMAR] = clock_seconds() - compiling_since;
    Stream *s = *stream = mem_alloc(1, sizeof *s);
    *s = (Stream){
        .engine = engine,
        .job = job,
        .parser = parser,
        .reply = reply_text_create(request->stop, request->stop_count,
                                   request->include_stop_str_in_output),
        .skip_special_tokens = request->skip_special_tokens,
        .include_stop = request->include_stop_str_in_output,
        .min_tokens = request->min_tokens,
    };
    for (size_t i = 0; i < request->stop_token_count; i++)
        token_list_push(&s->stop_token_ids, request->stop_token_ids[i]);
    if (engine->disk)
        job->sequence.stored = disk_find(engine->disk, sequence_prefix(&job->sequence));
    s->generator = route(engine, job);
    return STATUS_OK;
}

// As in transformers, a request's stop strings replace those of the generation config.
Status engine_submit(Engine *engine, const Request *request, Stream **stream, Error *error) {
    const GenerationConfig *generation = &engine->runtime.generation;
    Request whole = *request;
    Str stops[MAX_STOP_STRINGS];
    if (request->stop_count == 0 && !request->ignore_eos && engine->tokenizer) {
        whole.stop = stops;
        for (int i = 0; i < generation->stop_string_count; i++)
            stops[whole.stop_count++] = str_from(generation->stop_strings[i]);
    }
    return submit(engine, &whole, stream, error);
}

// As in vLLM, the token that stops a reply adds no text, unless the request keeps stop strings.
static void add_text(Stream *stream, Event *event) {
    const bool is_stop_token = event->finish == FINISH_STOP;
    const Engine *engine = stream->engine;
    const bool is_tag =
        stream->parser &&
        reply_parser_reads_tag(stream->parser, engine_token_bytes(engine, event->token));
    const Str bytes =
        is_stop_token && !stream->include_stop
            ? STR("")
            : engine_visible_bytes(engine, event->token, stream->skip_special_tokens && !is_tag);
    const bool may_stop = ++stream->tokens_read > stream->min_tokens;
    if (stream->parser) {
        reply_parser_add(stream->parser, bytes, may_stop, event);
    } else {
        const ReleasedText release =
            reply_text_add(&stream->reply, bytes, may_stop, event->finish != FINISH_NONE);
        event->text = release.text;
        event->stop_string = release.stop;
    }
    if (event->stop_string.size > 0)
        event->finish = FINISH_STOP;
    else if (is_stop_token && token_list_has(&stream->stop_token_ids, event->token))
        event->stop_token = event->token;
}

static void end_reply(Stream *stream, const Event *event) {
    stream->start_time = engine_start_time(stream);
    stream->progress = engine_progress(stream);
    stream->waits = engine_waits(stream);
    generator_release(stream->generator, stream->job);
    stream->job = NULL;
    stream->end = (Event){
        .kind = EVENT_END,
        .time = event->time,
        .reuse = event->reuse,
        .text = STR(""),
        .finish = event->finish,
        .stop_string = event->stop_string,
        .stop_token = event->stop_token,
    };
}

bool engine_next_event(Stream *stream, int timeout_ms, Event *event) {
    Generator *generator = stream->generator;
    if (!stream->job) {
        *event = stream->end;
        return true;
    }
    const Report *report = &stream->report;
    free(stream->report.sampled.top);
    stream->report.sampled.top = NULL;
    if (!generator_next_report(generator, stream->job, timeout_ms, &stream->report))
        return false;

    *event = (Event){
        .kind = report->kind,
        .token = report->sampled.token,
        .time = report->time,
        .reuse = report->reuse,
        .backlog_bytes = report->backlog_bytes,
        .text = STR(""),
        .logprob = report->sampled.logprob,
        .top = report->sampled.top,
        .top_count = report->sampled.top_count,
        .rank = report->sampled.rank,
        .is_forced_close = report->sampled.is_forced_close,
        .finish = report->finish,
        .stop_string = STR(""),
        .stop_token = -1,
        .is_stuck = report->is_stuck,
    };
    if (event->kind == EVENT_TOKEN)
        add_text(stream, event);
    if (event->finish != FINISH_NONE)
        end_reply(stream, event);
    return true;
}

double engine_start_time(Stream *stream) {
    return stream->job ? generator_start_time(stream->generator, stream->job) : stream->start_time;
}

PromptProgress engine_progress(Stream *stream) {
    return stream->job ? generator_progress(stream->generator, stream->job) : stream->progress;
}

void engine_cut_reply(Stream *stream) {
    const Event last = {.time = stream->report.time,
                        .reuse = stream->report.reuse,
                        .finish = FINISH_LENGTH,
                        .stop_string = STR(""),
                        .stop_token = -1};
    if (stream->job)
        end_reply(stream, &last);
}

Waits engine_waits(Stream *stream) {
    return stream->job ? generator_waits(stream->generator, stream->job) : stream->waits;
}

void engine_close_stream(Stream **stream) {
    Stream *s = *stream;
    if (!s)
        return;
    if (s->job)
        generator_release(s->generator, s->job);
    reply_text_free(&s->reply);
    reply_parser_free(&s->parser);
    token_list_free(&s->stop_token_ids);
    free(s->report.sampled.top);
    free(s);
    *stream = NULL;
}
