// A checkpoint's chat template, rendered as transformers renders it. Immutable once open.
#pragma once

#include "engine/base/str.h"

typedef struct ChatTemplate ChatTemplate;

// Takes `override` (a file, or the template itself) if it is not NULL; else the model's
// chat_template.jinja, chat_template.json or tokenizer_config.json. If it has none, succeeds
// with NULL. A Jinja construct that is not implemented is refused by name and line.
Status chat_template_open(const char *model, const char *override, ChatTemplate **template,
                          Error *error);
void chat_template_close(ChatTemplate **template);

// Refuses a template that cannot show a conversation, such as plain text. It may be NULL.
Status chat_template_check(const ChatTemplate *template, Error *error);

// The text of the template for a chat without tools.
Str chat_template_source(const ChatTemplate *template);

typedef enum {
    SPAN_TEMPLATE, // written by the template, or one of the checkpoint's special-token variables
    SPAN_MESSAGE,  // comes from the request: its messages, tools or variables
} SpanKind;

typedef struct {
    size_t begin, end; // bytes of the text
    SpanKind kind;
    int message; // the index of the message whose turn this is part of, or -1 outside any turn
} Span;

// The spans tile the text, in order. A message boundary is where `message` changes.
typedef struct {
    Buffer text;
    Span *spans;
    size_t span_count;
} RenderedChat;

struct Run;
struct Dict;

// `define` sets the template's variables from `source`. They hide the special tokens.
typedef struct {
    void (*define)(struct Run *run, const void *source, struct Dict *variables);
    const void *source;
} TemplateInputs;

// STATUS_INVALID carries the text that the template raised. On failure there is nothing to free.
Status chat_template_render(const ChatTemplate *template, TemplateInputs inputs,
                            RenderedChat *rendered, Error *error);
void rendered_chat_free(RenderedChat *rendered);
