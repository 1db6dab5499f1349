// Joins text to tokens: the tokenizer and template on one side, the generator on the other.
#include "engine/engine.h"

#include "engine/base/account.h"
#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/utf8.h"
#include "engine/generate/generator.h"
#include "engine/generate/options.h"
#include "engine/load/family.h"
#include "engine/measure/runtime_of.h"
#include "engine/model/transfer.h"
#include "engine/text/chat_format.h"
#include "engine/text/reply_text.h"
#include "engine/text/tokenizer.h"
#include "engine/text/tokenizer_info.h"
#include "numa/aside.h"

enum {
    DEFAULT_SEAM = 32 // measured: see docs/prefix-cache.md
};

struct Engine {
    EngineInfo info;
    Tokenizer *tokenizer; // only dummy weights and a GGUF file may lack one
    ChatFormat chat;
    ConstraintPool constraints;
    Buffer tokenizer_info;
    Runtime runtime;
    Disk *disk;                       // or NULL
    Generator *generators[MAX_TEAMS]; // one for each replica
    int generator_count;
    pthread_mutex_t routing; // so that requests that come together see one another
};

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

static Status open_text(Engine *engine, const EngineOptions *options, Error *error) {
    const Runtime *runtime = &engine->runtime;
    const Status status = tokenizer_open(runtime->folder, &engine->tokenizer, error);
    if (status == STATUS_NOT_FOUND && runtime->may_lack_tokenizer)
        return STATUS_OK;
    TRY(status);
    if (tokenizer_size(engine->tokenizer) > runtime->config.vocab_size)
        return FAIL(error, STATUS_INVALID,
                    "the tokenizer has %d tokens, but vocab_size is %d; use the tokenizer and the "
                    "config.json that came with these weights",
                    tokenizer_size(engine->tokenizer), runtime->config.vocab_size);
    return chat_format_open(&engine->chat, runtime->folder, options, engine->tokenizer, error);
}

// Whether anything can be cached.
static bool set_up_prefix_cache(Engine *engine, const EngineOptions *options) {
    const Runtime *runtime = &engine->runtime;
    const Capacity *capacity = &runtime->capacity;
    const Replica *replica = runtime->placement->replicas;
    if (engine->disk)
        disk_set_model(engine->disk, runtime->identity, transfer_token_bytes(replica),
                       transfer_state_bytes(replica));
    const bool fits = capacity->prefix_bytes >= capacity->slot_bytes + capacity->page_bytes;
    if (!fits && !options->no_prefix_caching)
        log_warning("the prefix cache's %.1f MiB hold no prompt, so each is computed anew; raise "
                    "--prefix-cache-memory-bytes",
                    (double)capacity->prefix_bytes * 0x1p-20);
    return fits;
}

static Status start(Engine *engine, const EngineOptions *options, Error *error) {
    Runtime *runtime = &engine->runtime;
    TRY(chat_format_configure(&engine->chat, options, error));
    TRY(runtime_prepare(runtime, options, error));
    TRY(open_text(engine, options, error));
    tokenizer_info_write(runtime->folder, engine->chat.template, &engine->tokenizer_info);
    if (options->prefix_cache_dir)
        TRY(disk_open(options->prefix_cache_dir, options->prefix_cache_disk_bytes, &engine->disk,
                      error));
    TRY(runtime_load(runtime, options, error));
    const bool caches_prefixes = set_up_prefix_cache(engine, options);
    intake_set_budget(&runtime->sight.intake, runtime->capacity.request_bytes);
    engine->constraints.budget = MIN(engine->constraints.budget, runtime->capacity.request_bytes);

    const Tokenizer *tokenizer = engine->tokenizer;
    if (tokenizer) {
        generation_add_eos(&runtime->generation, tokenizer_eos(tokenizer));
        const char *end_of_turn = runtime->config.family->end_of_turn;
        if (end_of_turn)
            generation_add_eos(&runtime->generation,
                               tokenizer_find_added(tokenizer, str_from(end_of_turn)));
    }
    engine->info = (EngineInfo){
        .vocab_size = runtime->config.vocab_size,
        .token_count = tokenizer ? tokenizer_size(tokenizer) : runtime->config.vocab_size,
        .max_model_len = runtime->capacity.max_model_len,
        .max_new_tokens = runtime->generation.max_new_tokens,
        .max_num_seqs = runtime->capacity.max_num_seqs * runtime->placement->plan.replica_count,
        .request_bytes = runtime->capacity.request_bytes,
        .store_bytes = runtime->capacity.store_bytes,
        .numa_local_ratio = runtime->local_ratio,
        .has_tokenizer = tokenizer != NULL,
        .splits_reasoning = engine->chat.splits_reasoning,
        .prefers_compact_json = engine->chat.settings.prefers_compact_json,
        .most_drafts = runtime->speculation.method != DRAFT_NONE ? runtime->speculation.depth : 0,
        .caches_prefixes = caches_prefixes,
        .takes_images = runtime->sight.towers[0] != NULL,
        .approximates = option_is(options->prefix_reuse, "approximate"),
        .sampling = runtime->generation.sampling,
        .eos = runtime->generation.eos,
        .eos_count = runtime->generation.eos_count,
        .placement = buffer_str(&runtime->description),
    };
    const GeneratorOptions stepping = {
        .token_count = engine->info.token_count,
        .longest_chunk = options->long_prefill_token_threshold,
        .gap = options->max_token_gap,
        .by_priority = option_is(options->scheduling_policy, "priority"),
        .turn_start = tokenizer ? tokenizer_find_added(tokenizer, STR("<|im_start|>")) : -1,
        .seam = options->prefix_reuse_seam > 0 ? options->prefix_reuse_seam : DEFAULT_SEAM,
        .disk = engine->disk,
        .speculation = runtime->speculation,
    };
    for (int r = 0; r < runtime->placement->plan.replica_count; r++, engine->generator_count++)
        TRY(generator_start(runtime, r, stepping, &engine->generators[r], error));
    return STATUS_OK;
}

static Status open_anew(const EngineOptions *options, Engine **engine, Error *error) {
    *engine = mem_alloc(1, sizeof **engine);
    pthread_mutex_init(&(*engine)->routing, NULL);
    (*engine)->constraints = CONSTRAINT_POOL_INITIALIZER;
    return start(*engine, options, error);
}

// An update that fails must not keep a server down. All is read again, so that no two commits mix.
static bool open_last_good(EngineOptions options, Engine **engine, const Error *why) {
    const char *fallback = hub_fallback((*engine)->runtime.files);
    if (!fallback)
        return false;
    char *commit = mem_format("%s", fallback);
    log_warning("using the cached commit %s of %s, because the latest fails: %s", commit,
                options.model, why->message);
    engine_close(engine);
    options.revision = commit;
    Error error;
    const Status status = open_anew(&options, engine, &error);
    if (status != STATUS_OK)
        log_warning("that commit fails too: %s", error.message);
    free(commit);
    return status == STATUS_OK;
}

Status engine_open(const EngineOptions *options, Engine **engine, Error *error) {
    const Status status = open_anew(options, engine, error);
    if (status == STATUS_OK || open_last_good(*options, engine, error))
        return STATUS_OK;
    engine_close(engine);
    return status;
}

void engine_close(Engine **engine) {
    if (!*engine)
        return;
    for (int r = 0; r < (*engine)->generator_count; r++)
        generator_stop(&(*engine)->generators[r]);
    pthread_mutex_destroy(&(*engine)->routing);
    disk_close(&(*engine)->disk);
    runtime_close(&(*engine)->runtime);
    constraint_pool_free(&(*engine)->constraints);
    chat_format_close(&(*engine)->chat);
    tokenizer_close(&(*engine)->tokenizer);
    buffer_free(&(*engine)->tokenizer_info);
    free(*engine);
    *engine = NULL;
}

Status engine_plan(const EngineOptions *options, bool as_json, Buffer *out, Error *error) {
    Runtime runtime = {0};
    Status status = runtime_prepare(&runtime, options, error);
    if (status == STATUS_OK)
        status = runtime_report_plan(&runtime, options, as_json, out, error);
    runtime_close(&runtime);
    return status;
}

const EngineInfo *engine_info(const Engine *engine) {
    return &engine->info;
}

const Runtime *runtime_of(const Engine *engine) {
    return &engine->runtime;
}

const char *engine_failure(const Engine *engine) {
    return device_failure(engine->runtime.device);
}

const char *engine_explain_error(const Engine *engine) {
    const char *failure = engine_failure(engine);
    return failure ? failure : "the model's output was not finite; check that its files are intact";
}

void engine_step_aside(const Engine *engine) {
    step_aside(&engine->runtime.placement->plan);
}

EngineStats engine_stats(Engine *engine) {
    EngineStats stats = {0};
    for (int r = 0; r < engine->generator_count; r++)
        generator_add_stats(engine->generators[r], &stats);
    if (engine->disk) {
        const DiskStats disk = disk_stats(engine->disk);
        stats.prefix.disk_bytes = disk.bytes;
        stats.prefix.disk_capacity = disk.capacity;
        stats.prefix.disk_failures = disk.failed_reads + disk.failed_writes;
    }
    return stats;
}

int engine_list_running(Engine *engine, RunningRequest *requests) {
    int count = 0;
    for (int r = 0; r < engine->generator_count; r++)
        for (const int end =
                 count + generator_list_running(engine->generators[r], requests + count);
             count < end; count++)
            requests[count].id = requests[count].id * engine->generator_count + r;
    return count;
}

bool engine_reset_caches(Engine *engine) {
    for (int r = 0; r < engine->generator_count; r++)
        generator_reset_caches(engine->generators[r]);
    return !engine->disk || disk_clear(engine->disk);
}

void engine_take_routing(Engine *engine, EngineRouting *sum) {
    if (engine->runtime.config.ffn.experts == 0)
        return;
    for (int r = 0; r < engine->generator_count; r++)
        generator_take_routing(engine->generators[r], sum);
}

void engine_take_profile(Engine *engine, EngineProfile *profile) {
    *profile = (EngineProfile){0};
    for (int r = 0; r < engine->generator_count; r++)
        generator_take_profile(engine->generators[r], profile);
}

static Status need_tokenizer(const Engine *engine, Error *error) {
    if (engine->tokenizer)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "this model has no tokenizer; send token ids, or use a copy of it with a "
                "tokenizer.json or a GGUF vocabulary");
}

Status engine_tokenize(const Engine *engine, Str text, bool add_special_tokens, TokenList *tokens,
                       Error *error) {
    TRY(need_tokenizer(engine, error));
    const EncodeOptions options = {.add_special_tokens = add_special_tokens};
    return tokenizer_encode(engine->tokenizer, text, options, tokens, error);
}

Status engine_tokenize_plain(const Engine *engine, Str text, bool add_special_tokens,
                             TokenList *tokens, Error *error) {
    TRY(need_tokenizer(engine, error));
    const EncodeOptions options = {add_special_tokens, &(PlainRange){.end = text.size}, 1};
    return tokenizer_encode(engine->tokenizer, text, options, tokens, error);
}

Token engine_find_token(const Engine *engine, Str spelling) {
    return engine->tokenizer ? tokenizer_find_added(engine->tokenizer, spelling) : -1;
}

Status engine_tokenize_chat(const Engine *engine, const Chat *chat, TokenList *tokens,
                            Error *error) {
    TRY(need_tokenizer(engine, error));
    TRY(chat_format_tokenize(&engine->chat, chat, tokens, error));
    if (!chat->images || chat->images->count == 0)
        return STATUS_OK;
    return prompt_images_expand(chat->images, engine->runtime.sight.setup.image_token, tokens,
                                error);
}

Status engine_add_image(Engine *engine, const ImageSource *source, ImageList *images,
                        Error *error) {
    Sight *sight = &engine->runtime.sight;
    if (!engine->info.takes_images)
        return FAIL(error, STATUS_UNSUPPORTED, "%s", sight->blindness.message);
    TRY(intake_add(&sight->intake, source, images, error));
    if (images->tokens > (size_t)engine->info.max_model_len)
        return FAIL(error, STATUS_INVALID,
                    "This model's maximum context length is %d tokens. However, the images up to "
                    "this one take %zu; send fewer or smaller ones",
                    engine->info.max_model_len, images->tokens);
    return STATUS_OK;
}

Str engine_token_bytes(const Engine *engine, Token id) {
    return engine->tokenizer ? tokenizer_bytes(engine->tokenizer, id) : STR("");
}

Str engine_tokenizer_info(const Engine *engine) {
    return buffer_str(&engine->tokenizer_info);
}

static Str visible_bytes(const Engine *engine, Token id, bool skip_special_tokens) {
    if (skip_special_tokens && engine->tokenizer && tokenizer_is_special(engine->tokenizer, id))
        return STR("");
    return engine_token_bytes(engine, id);
}

Status engine_detokenize(const Engine *engine, const Token *ids, size_t count,
                         bool skip_special_tokens, Buffer *text, Error *error) {
    TRY(need_tokenizer(engine, error));
    for (size_t i = 0; i < count; i++) {
        TRY(job_check_token("the list of tokens", ids[i], &engine->info, error));
        // For `bytes`, `text` and the JSON that a caller makes of it.
        TRY(mem_claim(4 * (1 + engine_token_bytes(engine, ids[i]).size), error));
    }
    Buffer bytes = {0};
    for (size_t i = 0; i < count; i++)
        buffer_append(&bytes, visible_bytes(engine, ids[i], skip_special_tokens));
    utf8_append_repaired(text, buffer_str(&bytes));
    buffer_free(&bytes);
    return STATUS_OK;
}

// A word has other tokens after a space than at the start of a line.
static Status forbid_word(const Engine *engine, Job *job, Str word, Error *error) {
    while (str_starts_with(word, STR(" ")))
        word = str_slice(word, 1, word.size);
    if (word.size == 0)
        return FAIL(error, STATUS_INVALID, "bad_words holds a blank word; remove it");
    Buffer spaced = {0};
    buffer_append_byte(&spaced, ' ');
    buffer_append(&spaced, word);
    const Str spellings[] = {word, buffer_str(&spaced)};
    Status status = STATUS_OK;
    for (size_t i = 0; i < COUNT_OF(spellings) && status == STATUS_OK; i++) {
        TokenList phrase = {0};
        status = engine_tokenize(engine, spellings[i], false, &phrase, error);
        job_forbid(job, phrase);
    }
    buffer_free(&spaced);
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
    const Demand demand = {request->form, request->chat, engine->chat.traits.syntax};
    if (!demand_binds(demand))
        return STATUS_OK;
    TRY(need_tokenizer(engine, error));
    if (request->allowed_token_count > 0)
        return FAIL(error, STATUS_INVALID,
                    "allowed_token_ids cannot be combined with structured output, a demanded call "
                    "or a strict tool; leave out one of the two");
    job_stop_at_eos(job, &engine->runtime.generation);
    return constraint_acquire(&engine->constraints, engine->tokenizer, demand, request->cache_salt,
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
    TRY(chat_format_check_rules(&engine->chat, request->chat, error));
    Job *job = job_create(request, &engine->info, &engine->runtime.generation);
    job->tokenizer = engine->tokenizer;
    forbid_phrases(engine, job, &engine->runtime.generation.suppressed);
    forbid_phrases(engine, job, &engine->runtime.generation.bad_words);
    ReplyParser *parser = NULL;
    Status status = STATUS_OK;
    if (request->images && request->images->count > 0)
        status =
            job_add_images(job, request->images, engine->runtime.sight.setup.image_token, error);
    for (size_t i = 0; i < request->bad_word_count && status == STATUS_OK; i++)
        status = forbid_word(engine, job, request->bad_words[i], error);
    const double compiling_since = clock_seconds();
    if (status == STATUS_OK)
        status = constrain(engine, request, job, error);
    if (status == STATUS_OK && request->chat)
        parser = chat_format_begin_reply(
            &engine->chat, request, (CallCheck){allows_calls, job->constraint}, &job->steering);
    if (status != STATUS_OK) {
        job_free(job);
        return status;
    }
    if (job->constraint && steering_may_answer(&job->steering))
        constraint_resume(job->constraint, job->steering.reasoning.quotation);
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
            : visible_bytes(engine, event->token, stream->skip_special_tokens && !is_tag);
    const bool may_stop = ++stream->tokens_read > stream->min_tokens;
    if (stream->parser) {
        reply_parser_add(stream->parser, bytes, may_stop, event);
    } else {
        const Release release =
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
    free(stream->report.pick.top);
    stream->report.pick.top = NULL;
    if (!generator_next_report(generator, stream->job, timeout_ms, &stream->report))
        return false;

    *event = (Event){
        .kind = report->kind,
        .token = report->pick.token,
        .time = report->time,
        .reuse = report->reuse,
        .backlog_bytes = report->backlog_bytes,
        .text = STR(""),
        .logprob = report->pick.logprob,
        .top = report->pick.top,
        .top_count = report->pick.top_count,
        .rank = report->pick.rank,
        .is_forced_close = report->pick.is_forced_close,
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
    free(s->report.pick.top);
    free(s);
    *stream = NULL;
}
