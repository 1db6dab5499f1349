#include "engine/text/chat_format.h"

#include <string.h>

#include "engine/base/log.h"
#include "engine/base/sizes.h"

static Status check_thinking_switch(const Json *kwargs, const char *name, Error *error) {
    const Json *value = json_get(kwargs, "enable_thinking");
    if (!value || json_type(value) == JSON_BOOL || template_variable_truth(value) >= 0)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "enable_thinking in %s is no boolean; give true or false",
                name);
}

Status chat_format_configure(ChatFormat *format, const EngineOptions *options, Error *error) {
    TRY(chat_settings_read(options, &format->settings, error));
    format->traits.syntax = options->tool_call_parser;
    format->default_kwargs = options->default_chat_template_kwargs;
    format->think_open = format->think_close = -1;
    return check_thinking_switch(format->default_kwargs, "--default-chat-template-kwargs", error);
}

Status chat_format_open(ChatFormat *format, const char *folder, const EngineOptions *options,
                        const Tokenizer *tokenizer, Error *error) {
    format->tokenizer = tokenizer;
    const Token open = tokenizer_find_added(tokenizer, STR(THINK_OPEN));
    const Token close = tokenizer_find_added(tokenizer, STR(THINK_CLOSE));
    if (open >= 0 && close >= 0) {
        format->think_open = open;
        format->think_close = close;
        format->splits_reasoning = format->settings.splits_reasoning;
    } else if (options->reasoning_parser && format->settings.splits_reasoning) {
        log_info("--reasoning-parser has no effect: this model has no " THINK_OPEN " token");
    }
    TRY(tokenizer_encode(tokenizer, buffer_str(&format->settings.transition), (EncodeOptions){0},
                         &format->transition, error));
    TRY(tokenizer_encode(tokenizer, STR("\n\n"), (EncodeOptions){0}, &format->blank_line, error));
    TRY(chat_template_open(folder, options->chat_template, &format->template, error));
    TRY(chat_template_check(format->template, error));
    const ToolSyntax *chosen = format->traits.syntax;
    if (format->template)
        format->traits = template_probe(format->template);
    if (chosen && format->traits.syntax && chosen != format->traits.syntax)
        log_warning("--tool-call-parser is %s, but the chat template has calls in the %s syntax; "
                    "leave out the flag if calls come back as text",
                    chosen->name, format->traits.syntax->name);
    if (chosen)
        format->traits.syntax = chosen;
    format->traits.lacks_results = format->traits.lacks_tools && !chosen;
    if (format->traits.lacks_results)
        format->traits.syntax = tool_syntax_named("hermes");
    return STATUS_OK;
}

void chat_format_close(ChatFormat *format) {
    chat_template_close(&format->template);
    buffer_free(&format->settings.transition);
    token_list_free(&format->transition);
    token_list_free(&format->blank_line);
}

// Prompts

static Status tokenize(const ChatFormat *format, const Chat *chat, TokenList *tokens,
                       Error *error) {
    AUTO(prompt_text_free) PromptText prompt;
    TRY(conversation_render(format->template, format->traits, chat, format->default_kwargs, &prompt,
                            error));
    const EncodeOptions options = {chat->add_special_tokens, prompt.plain, prompt.plain_count};
    return tokenizer_encode(format->tokenizer, buffer_str(&prompt.text), options, tokens, error);
}

// Templates know only some efforts, and raise on the rest: Qwen3.8's has no "high".
static const char *nearest_effort(const char *effort) {
    static const char *const pairs[][2] = {
        {"minimal", "low"}, {"high", "xhigh"}, {"xhigh", "high"}, {"max", "xhigh"}};
    for (size_t i = 0; effort && i < COUNT_OF(pairs); i++)
        if (strcmp(effort, pairs[i][0]) == 0)
            return pairs[i][1];
    return NULL;
}

Status chat_format_tokenize(const ChatFormat *format, const Chat *chat, TokenList *tokens,
                            Error *error) {
    if (!format->template)
        return FAIL(error, STATUS_INVALID,
                    "this model has no chat template; give it one with --chat-template, or send a "
                    "plain prompt");
    TRY(check_thinking_switch(chat->template_kwargs, "chat_template_kwargs", error));
    if (chat->documents && format->traits.drops_documents)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the chat template does not show documents; put their text in a message");
    const Status status = tokenize(format, chat, tokens, error);
    Chat retry = *chat;
    retry.reasoning_effort = nearest_effort(chat->reasoning_effort);
    if (status == STATUS_OK || !retry.reasoning_effort)
        return status;
    return tokenize(format, &retry, tokens, error);
}

// Replies

// The last turn's tokens tell, whatever the template and its variables: no user can forge them.
static ReplyStart find_start(const ChatFormat *format, const Request *request) {
    if (format->think_open < 0)
        return START_PLAIN;
    bool has_text = false;
    for (size_t i = request->prompt_count; i-- > 0;) {
        const Token id = request->prompt[i];
        if (id == format->think_open)
            return START_THINKING;
        if (id == format->think_close)
            return has_text ? START_PLAIN : START_ANSWER;
        if (tokenizer_is_special(format->tokenizer, id))
            break;
        has_text |= str_trim(tokenizer_bytes(format->tokenizer, id)).size > 0;
    }
    return START_EITHER;
}

// The one that a continued message has left open, if any.
static Quotation find_quotation(const ChatFormat *format, const Request *request) {
    size_t first = request->prompt_count;
    for (; request->chat->continues_message && first > 0; first--) {
        const Token id = request->prompt[first - 1];
        if (id == format->think_open || id == format->think_close ||
            tokenizer_is_special(format->tokenizer, id))
            break;
    }
    Quotation quotation = {0};
    for (size_t i = first; i < request->prompt_count; i++)
        quotation_add_text(&quotation, tokenizer_bytes(format->tokenizer, request->prompt[i]));
    return quotation_is_open(&quotation) ? quotation : (Quotation){0};
}

Status chat_format_check_params(const ChatFormat *format, const ChatParams *params, Error *error) {
    if (!params || !params->tools || (format->traits.syntax && format->tokenizer))
        return STATUS_OK;
    AUTO(buffer_free) Buffer names = {0};
    tool_syntax_list_names(&names);
    return FAIL(
        error, STATUS_UNSUPPORTED,
        "this model's template has no tool calls in a syntax that can be read; leave out "
        "tools, set tool_choice to \"none\", or start the server with --tool-call-parser %s",
        names.data);
}

ReplyParser *chat_format_begin_reply(const ChatFormat *format, const Request *request,
                                     CallCheck grammar, ReasoningBudget *reasoning_budget) {
    const ChatParams *params = request->chat;
    const Quotation quotation = find_quotation(format, request);
    ReplyStart start = find_start(format, request);
    if (start == START_EITHER && quotation_is_open(&quotation))
        start = START_PLAIN;
    const bool has_grammar = grammar.context != NULL;
    *reasoning_budget = (ReasoningBudget){
        .reasoning = reply_reasoning_at(request, start, has_grammar),
        .tokenizer = format->tokenizer,
        .skips_special_tokens = request->skip_special_tokens,
        .think_open = format->think_open,
        .think_close = format->think_close,
        .transition = &format->transition,
        .opening = &format->blank_line,
    };
    ReplyParser *parser =
        reply_parser_create(request, format->traits.syntax, start, format->think_close);
    if (start == START_THINKING || !params->must_call) { // a demanded call starts afresh
        reasoning_budget->reasoning.quotation = quotation;
        reply_parser_resume(parser, quotation);
    }
    if (has_grammar)
        reply_parser_trust_grammar(parser, grammar);
    return parser;
}
