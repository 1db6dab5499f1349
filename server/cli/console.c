#include "server/cli/console.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/file.h"
#include "engine/base/interrupt.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

enum {
    WAIT_MS = 50 // how long an interrupt may go unnoticed
};

Status console_open(Console *console, const Options *options, Error *error) {
    *console = (Console){.options = options, .filtered = isatty(STDOUT_FILENO)};
    if (!options->engine.model)
        return FAIL(error, STATUS_INVALID, "no model was named; give a folder or a Hub id");
    TRY(engine_open(&options->engine, &console->engine, error));
    const Json *kwargs = options->chat_template_kwargs;
    console->template_kwargs = kwargs ? json_clone(kwargs) : json_new_object();
    console_start(console, options->system_prompt);
    return STATUS_OK;
}

void console_close(Console *console) {
    image_list_free(&console->images);
    engine_close(&console->engine);
    json_free(&console->template_kwargs);
    arena_free(&console->arena);
    free(console->messages);
}

void console_start(Console *console, const char *system) {
    console->message_count = 0;
    arena_free(&console->arena);
    image_list_free(&console->images);
    if (system)
        console_add_message(console, MESSAGE_SYSTEM, str_from(system), &(ImageList){0});
}

void console_add_message(Console *console, MessageRole role, Str text, const ImageList *images) {
    ChatMessage message = {role, .content = utf8_copy_repaired(&console->arena, text)};
    if (images->count > 0) {
        ContentPart *parts = arena_alloc(&console->arena, images->count + 1, sizeof *parts);
        for (size_t i = 0; i < images->count; i++) {
            parts[i] = (ContentPart){STR(""), images->items[i]};
            image_list_add(&console->images, images->items[i]);
        }
        parts[images->count].text = message.content;
        message = (ChatMessage){role, .content = STR(""), parts, images->count + 1};
    }
    ARRAY_PUSH(console->messages, console->message_count, console->message_capacity, message);
}

static bool is_uninterrupted(void *context) {
    (void)context;
    return !interrupt_pending();
}

Status console_read_image(const Console *console, const char *name, ImageList *images,
                          Error *error) {
    ImageSource source = {.text = str_from(name), .is_wanted = is_uninterrupted};
    source.is_url = strstr(name, "://") || str_starts_with(source.text, STR("data:"));
    AUTO(buffer_free) Buffer file = {0};
    Status status =
        source.is_url ? STATUS_OK : file_read_named(name, MAX_IMAGE_FILE_BYTES, &file, error);
    source.text = source.is_url ? source.text : buffer_str(&file);
    if (status == STATUS_OK && (status = engine_add_image(console->engine, &source, images, error)))
        error_prefix(error, "%.200s", name);
    return status;
}

Status console_tokenize(const Console *console, TokenList *prompt, Error *error) {
    const Chat chat = {.messages = console->messages,
                       .message_count = console->message_count,
                       .template_kwargs = console->template_kwargs,
                       .add_generation_prompt = true};
    return engine_tokenize_chat(console->engine, &chat, prompt, error);
}

static float given_or(float given, float fallback) {
    return isnan(given) ? fallback : given;
}

static Sampling choose_sampling(Sampling given, Sampling model) {
    return (Sampling){
        .temperature = given_or(given.temperature, model.temperature),
        .top_k = given.top_k == TOP_K_UNSET ? model.top_k : MAX(given.top_k, 0),
        .top_p = given_or(given.top_p, model.top_p),
        .min_p = given_or(given.min_p, model.min_p),
        .presence_penalty = given_or(given.presence_penalty, model.presence_penalty),
        .frequency_penalty = given_or(given.frequency_penalty, model.frequency_penalty),
        .repetition_penalty = given_or(given.repetition_penalty, model.repetition_penalty),
    };
}

static Status submit(const Console *console, const TokenList *prompt, int max_tokens,
                     Stream **stream, Error *error) {
    const Options *options = console->options;
    AUTO_FREE Str *stops = mem_alloc(options->stop.count, sizeof *stops);
    for (size_t i = 0; i < options->stop.count; i++)
        stops[i] = str_from(options->stop.items[i]);
    const ChatParams params = {.split_reasoning = true};
    const Request request = {
        .prompt = prompt->ids,
        .prompt_count = prompt->count,
        .images = &console->images,
        .max_tokens = options->max_tokens > 0 ? options->max_tokens : max_tokens,
        .sampling = choose_sampling(options->sampling, engine_info(console->engine)->sampling),
        .has_seed = options->has_seed,
        .seed = (uint64_t)options->seed,
        .may_approximate = engine_info(console->engine)->approximates,
        .stop = stops,
        .stop_count = options->stop.count,
        .ignore_eos = options->ignore_eos,
        .skip_special_tokens = true,
        .chat = console->splits_reasoning ? &params : NULL,
    };
    return engine_submit(console->engine, &request, stream, error);
}

// C0 and C1 controls start escape sequences, or move the cursor back over what has been shown.
static void append_filtered(Buffer *out, Str text) {
    for (size_t offset = 0; offset < text.size;) {
        const int32_t code = utf8_next(text, &offset);
        const bool control = code < ' ' || (code >= 0x7F && code < 0xA0);
        if (code != '\r')
            utf8_append(out, control && code != '\n' && code != '\t' ? UTF8_REPLACEMENT : code);
    }
}

static Status print_text(const Console *console, Str text, Error *error) {
    Buffer shown = {0};
    (console->filtered ? append_filtered : buffer_append)(&shown, text);
    const bool printed =
        fwrite(buffer_str(&shown).data, 1, shown.size, stdout) == shown.size && fflush(stdout) == 0;
    const int cause = errno;
    buffer_free(&shown);
    if (!printed && cause == EINTR)
        clearerr(stdout);
    else if (!printed)
        return FAIL(error, STATUS_IO, "cannot print the reply (%s); check where the output goes",
                    strerror(cause));
    return STATUS_OK;
}

// `is_open` says that the last line of reasoning has not been ended.
static void print_reasoning(const Event *event, bool *is_open) {
    AUTO(buffer_free) Buffer shown = {0};
    for (size_t i = 0; i < event->piece_count; i++)
        if (event->pieces[i].kind == PIECE_REASONING)
            append_filtered(&shown, event->pieces[i].text);
    *is_open |= shown.size > 0;
    if (*is_open && (!event->is_reasoning || event->finish != FINISH_NONE)) {
        buffer_append(&shown, STR("\n\n"));
        *is_open = false;
    }
    fputs(buffer_str(&shown).data, stderr);
}

static Status print_events(const Console *console, Stream *stream, double start, Reply *reply,
                           Error *error) {
    bool is_reasoning = false;
    while (!interrupt_pending()) {
        Event event;
        if (!engine_next_event(stream, WAIT_MS, &event))
            continue;
        if (event.kind == EVENT_END) {
            reply->finish = event.finish;
            break;
        }
        const double elapsed = event.time - start;
        if (reply->tokens++ == 0)
            reply->first_seconds = elapsed;
        reply->cached_tokens = event.reuse.exact + event.reuse.approximate;
        reply->rest_seconds = elapsed - reply->first_seconds;
        buffer_append(&reply->text, event.text);
        print_reasoning(&event, &is_reasoning);
        TRY(print_text(console, event.text, error));
    }
    TRY(print_text(console, STR("\n"), error));
    if (reply->finish == FINISH_ERROR)
        return FAIL(error, STATUS_INVALID, "%s", engine_explain_error(console->engine));
    return STATUS_OK;
}

Status console_reply(const Console *console, const TokenList *prompt, int max_tokens, Reply *reply,
                     Error *error) {
    *reply = (Reply){0};
    const double start = clock_seconds();
    AUTO(engine_close_stream) Stream *stream = NULL;
    TRY(submit(console, prompt, max_tokens, &stream, error));
    return print_events(console, stream, start, reply, error);
}

// The first token comes with the prompt, so it does not count towards the speed of the reply.
void console_write_speeds(Buffer *out, size_t prompt_tokens, const Reply *reply) {
    const size_t computed = prompt_tokens - (size_t)reply->cached_tokens;
    buffer_printf(out, "read %zu tokens at %.1f tokens/s", computed,
                  (double)computed / reply->first_seconds);
    if (reply->cached_tokens > 0)
        buffer_printf(out, " after %d cached", reply->cached_tokens);
    buffer_printf(out, ", wrote %d", reply->tokens);
    if (reply->rest_seconds > 0)
        buffer_printf(out, " at %.1f tokens/s", (reply->tokens - 1) / reply->rest_seconds);
}
