// What generate and chat share: a model, a conversation with it, and replies on standard output.
#pragma once

#include "server/cli/options.h"

typedef struct {
    const Options *options;
    Engine *engine;
    Json *template_kwargs;
    ChatMessage *messages;
    size_t message_count, message_capacity;
    Arena arena;           // holds their texts and parts
    ImageList images;      // that they show
    bool splits_reasoning; // it goes to standard error, and is no part of the Reply
    bool filtered;         // control characters in replies are replaced
} Console;

// On failure there is nothing to close.
Status console_open(Console *console, const Options *options, Error *error);
void console_close(Console *console);

// Forgets all messages. `system` may be NULL.
void console_start(Console *console, const char *system);

// A message that shows `images`, and then says `text`.
void console_add_message(Console *console, MessageRole role, Str text, const ImageList *images);

// Appends a file or a URL. An interrupt gives it up.
Status console_read_image(const Console *console, const char *name, ImageList *images,
                          Error *error);

// Appends the tokens that ask for the next message.
Status console_tokenize(const Console *console, TokenList *prompt, Error *error);

typedef struct {
    Buffer text; // the caller frees it, even after a failure
    int tokens;
    int cached_tokens;    // of the prompt
    double first_seconds; // until the first token
    double rest_seconds;  // from the first token to the last
    Finish finish;        // FINISH_NONE if interrupted
} Reply;

// Prints a reply as it comes, until it ends or an interrupt is pending. `max_tokens` applies if the
// options give none. STATUS_IO means that standard output has failed.
Status console_reply(const Console *console, const TokenList *prompt, int max_tokens, Reply *reply,
                     Error *error);

// "read 20 tokens at 95.1 tokens/s, wrote 7 at 12.3 tokens/s", of a reply that has a token.
void console_write_speeds(Buffer *out, size_t prompt_tokens, const Reply *reply);
