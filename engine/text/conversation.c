#include "engine/text/conversation.h"

#include "engine/base/sizes.h"
#include "engine/text/client_tags.h"
#include "engine/text/reply/reasoning.h"

// Marks where a continued message ends. Its space shows whether the template trims content.
#define END_MARK "END_OF_THE_FINAL_MESSAGE"

// Marks where a turn's calls belong, if the template would not write them.
#define CALLS_MARK "CALLS_OF_THE_MESSAGE"

// Adapting the messages

typedef enum {
    TURN_ORDINARY,
    TURN_ASSISTANT,
    TURN_STAND_IN,    // a query for the template's sake, which is cut out again
    TURN_LATE_SYSTEM, // dressed as a user's tool result, and then undressed
} TurnKind;

typedef struct {
    TurnKind kind;
    const Json *calls; // that CALLS_MARK stands for, or NULL
    ClientTags tags;
    const Json *vital; // the message, if it is a loss for the template to leave it out
} Turn;

typedef struct {
    Buffer json;
    Turn *list; // [count]
    size_t count;
} Turns;

static bool has_role(const Json *message, const char *role) {
    return str_is(json_string(json_get(message, "role")), role);
}

static Str content_of(const Json *message) {
    return json_string(json_get(message, "content"));
}

static void begin_turn(Turns *turns, TurnKind kind) {
    buffer_append(&turns->json, turns->count > 0 ? STR(",") : STR(""));
    turns->list[turns->count++].kind = kind;
}

// Frees `content`. The turn's other members are those of `message`, which may be NULL.
static void add_rewritten(Turns *turns, TurnKind kind, const Json *message, const char *role,
                          Buffer *content) {
    begin_turn(turns, kind);
    Buffer *json = &turns->json;
    buffer_printf(json, "{\"role\":\"%s\",\"content\":", role);
    json_write_string(json, buffer_str(content));
    JSON_FOR_EACH (member, message) {
        if (str_is(json_key(member), "role") || str_is(json_key(member), "content"))
            continue;
        buffer_append_byte(json, ',');
        json_write_string(json, json_key(member));
        buffer_append_byte(json, ':');
        json_write(json, member);
    }
    buffer_append_byte(json, '}');
    buffer_free(content);
}

static void append_call(void *buffer, Str text, bool is_markup) {
    (void)is_markup;
    buffer_append(buffer, text);
}

static void describe_tools(Buffer *out, const ToolSyntax *syntax, const Json *tools) {
    buffer_append(out, out->size > 0 ? STR("\n\n") : STR(""));
    buffer_append(out, STR("You can call these functions:\n"));
    JSON_FOR_EACH (tool, tools) {
        json_write(out, json_get(tool, "function"));
        buffer_append_byte(out, '\n');
    }
    buffer_append(out,
                  STR("\nTo call one, reply in this form, with values that fit its parameters:\n"));
    tool_syntax_write_example(syntax, (CallWriter){append_call, out});
}

// Gives the first message that is not a system message.
static const Json *join_leading_system(Turns *turns, TemplateTraits traits, const Chat *chat) {
    const Json *first = json_first(chat->messages), *message = first;
    Buffer content = {0};
    for (; has_role(message, "system"); message = json_next(message)) {
        if (content.size > 0 && content_of(message).size > 0)
            buffer_append(&content, STR("\n\n"));
        buffer_append(&content, content_of(message));
    }
    if (traits.lacks_tools && traits.syntax && chat->tools)
        describe_tools(&content, traits.syntax, chat->tools);
    if (message != first || content.size > 0)
        add_rewritten(turns, TURN_ORDINARY, message != first ? first : NULL, "system", &content);
    return message;
}

static bool is_text_result(const Json *message) {
    return has_role(message, "tool") && json_type(json_get(message, "content")) == JSON_STRING;
}

// Results in a row make one turn, as some templates insist that roles alternate. Gives the last.
static const Json *join_results(Turns *turns, const Json *message) {
    Buffer content = {0};
    for (;; message = json_next(message)) {
        buffer_printf(&content, "%s%s\n", content.size > 0 ? "\n" : "", RESULT_OPEN.data);
        buffer_append(&content, content_of(message));
        buffer_printf(&content, "\n%s", RESULT_CLOSE.data);
        if (!is_text_result(json_next(message)))
            break;
    }
    add_rewritten(turns, TURN_ORDINARY, NULL, "user", &content);
    return message;
}

static bool has_query(const Json *messages) {
    JSON_FOR_EACH (message, messages)
        if (has_role(message, "user") &&
            str_find(content_of(message), RESULT_OPEN) == STR_NOT_FOUND)
            return true;
    return false;
}

// Given no reasoning_content, the stock templates take all before a </think> for reasoning, and
// drop it. That is right for a reply that was never split, but not for an answer that names the
// tag.
static bool only_mentions_think_close(const Json *message) {
    const Str content = content_of(message);
    if (!has_role(message, "assistant") || json_get(message, "reasoning_content") ||
        str_starts_with(str_trim(content), STR(THINK_OPEN)))
        return false;
    Quotation quotation = {0};
    bool mentions = false;
    for (size_t at = 0; at < content.size; at++) {
        if (str_starts_with(str_slice(content, at, content.size), STR(THINK_CLOSE))) {
            if (!quotation_is_open(&quotation) && (at == 0 || content.data[at - 1] != ' '))
                return false;
            mentions = true;
        }
        quotation_add(&quotation, content.data[at]);
    }
    return mentions;
}

// Templates pass over roles that they do not know.
static bool is_vital(const Json *message) {
    return !has_role(message, "assistant") && !has_role(message, "user") &&
           str_trim(content_of(message)).size > 0;
}

static void adapt(Turns *turns, TemplateTraits traits, const Chat *chat) {
    turns->list = mem_alloc(json_count(chat->messages) + 2, sizeof *turns->list);
    buffer_append_byte(&turns->json, '[');
    const Json *message = join_leading_system(turns, traits, chat);
    if (turns->count > 0 && !chat->tools)
        turns->list[0].tags.kind = CLIENT_TAGS_INSTRUCTIONS;
    Buffer content = {0};
    if (traits.needs_query && !has_query(chat->messages))
        add_rewritten(turns, TURN_STAND_IN, NULL, "user", &content);
    for (const Json *previous = NULL; message; previous = message, message = json_next(message)) {
        if (traits.needs_system_first && has_role(message, "system")) {
            buffer_append(&content, RESULT_OPEN);
            buffer_append(&content, str_trim(content_of(message)));
            buffer_append(&content, RESULT_CLOSE);
            add_rewritten(turns, TURN_LATE_SYSTEM, NULL, "user", &content);
        } else if (traits.lacks_results && is_text_result(message)) {
            message = join_results(turns, message);
        } else if (chat->continue_final_message && !json_next(message)) {
            buffer_append(&content, content_of(message));
            buffer_append(&content, STR(END_MARK " "));
            add_rewritten(turns, TURN_ASSISTANT, message, "assistant", &content);
        } else if (traits.drops_calls && traits.syntax && has_role(message, "assistant") &&
                   json_first(json_get(message, "tool_calls"))) {
            buffer_append(&content, content_of(message));
            buffer_append(&content, content.size > 0 ? STR("\n" CALLS_MARK) : STR(CALLS_MARK));
            add_rewritten(turns, TURN_ASSISTANT, message, "assistant", &content);
            turns->list[turns->count - 1].calls = json_get(message, "tool_calls");
        } else {
            begin_turn(turns, has_role(message, "assistant") ? TURN_ASSISTANT : TURN_ORDINARY);
            json_write(&turns->json, message);
            turns->list[turns->count - 1].tags = client_tags_of_results(message, previous);
            turns->list[turns->count - 1].vital = is_vital(message) ? message : NULL;
        }
        if (only_mentions_think_close(message)) {
            buffer_truncate(&turns->json, turns->json.size - 1);
            buffer_append(&turns->json, STR(",\"reasoning_content\":\"\"}"));
        }
    }
    buffer_append_byte(&turns->json, ']');
}

static Status check_continuation(const Chat *chat, Error *error) {
    const Json *last = NULL;
    JSON_FOR_EACH (message, chat->messages)
        last = message;
    if (!has_role(last, "assistant") || json_get(last, "tool_calls"))
        return FAIL(error, STATUS_INVALID,
                    "continue_final_message needs a last message from the assistant, without "
                    "tool calls; add one, or leave the field out");
    return STATUS_OK;
}

static Status refuse_role(Str role, Error *error) {
    return FAIL(error, STATUS_INVALID,
                "the chat template leaves out a message with the role \"%.64s\"; send its text in "
                "another role",
                role.data);
}

static Status check_shown(const ChatTemplate *template, const Turns *turns,
                          const RenderedChat *rendered, Error *error) {
    bool *has_turn = mem_alloc(turns->count, sizeof *has_turn);
    for (size_t i = 0; i < rendered->span_count; i++)
        if (rendered->spans[i].message >= 0 && rendered->spans[i].kind == SPAN_MESSAGE)
            has_turn[rendered->spans[i].message] = true;
    Status status = STATUS_OK;
    Str shown = STR(""); // the last role that was tried
    for (size_t i = 0; i < turns->count && status == STATUS_OK; i++) {
        const Str role = json_string(json_get(turns->list[i].vital, "role"));
        if (has_turn[i] || role.size == 0 || str_equal(role, shown))
            continue;
        shown = role;
        status = template_shows_role(template, role) ? STATUS_OK : refuse_role(role, error);
    }
    free(has_turn);
    return status;
}

// Editing the text

typedef struct {
    const Turns *turns;
    const ToolSyntax *syntax;
    Str text;         // as rendered, up to where the prompt ends
    const Span *span; // copying only moves forward, and has come this far
    PromptText *prompt;
    size_t copied; // of a turn that has a client's tags
} Editor;

static Turn turn_of(const Editor *editor, const Span *span) {
    return span->message < 0 ? (Turn){.kind = TURN_ORDINARY} : editor->turns->list[span->message];
}

static void append_plain(PromptText *prompt, Str text, bool keeps_tags) {
    prompt->plain = mem_grow(prompt->plain, &prompt->plain_capacity, prompt->plain_count + 1,
                             sizeof *prompt->plain);
    prompt->plain[prompt->plain_count++] =
        (PlainRange){prompt->text.size, prompt->text.size + text.size, keeps_tags};
    buffer_append(&prompt->text, text);
}

// For a CallWriter whose context is a PromptText.
static void prompt_text_write_call(void *context, Str text, bool is_markup) {
    PromptText *prompt = context;
    if (is_markup)
        buffer_append(&prompt->text, text);
    else
        append_plain(prompt, text, true);
}

static void copy_spans(Editor *editor, size_t begin, size_t end, bool keeps_tags) {
    while (begin < end) {
        while (editor->span->end <= begin)
            editor->span++;
        const Str piece = str_slice(editor->text, begin, MIN(end, editor->span->end));
        if (editor->span->kind == SPAN_MESSAGE)
            append_plain(editor->prompt, piece,
                         keeps_tags || turn_of(editor, editor->span).kind == TURN_ASSISTANT);
        else
            buffer_append(&editor->prompt->text, piece);
        begin += piece.size;
    }
}

static void copy_range(Editor *editor, size_t begin, size_t end) {
    copy_spans(editor, begin, end, false);
}

static void copy_through_tag(void *context, Str tag) {
    Editor *editor = context;
    const size_t at = tag.data - editor->text.data;
    copy_range(editor, editor->copied, at);
    editor->copied = at + tag.size;
    copy_spans(editor, at, editor->copied, true);
}

static void copy_with_tags(Editor *editor, size_t begin, size_t end, ClientTags tags) {
    editor->copied = begin;
    client_tags_visit(tags, str_slice(editor->text, begin, end), copy_through_tag, editor);
    copy_range(editor, editor->copied, end);
}

static void copy_with_calls(Editor *editor, size_t begin, size_t end, const Json *calls) {
    const size_t mark = str_find_last(str_slice(editor->text, begin, end), STR(CALLS_MARK));
    if (mark != STR_NOT_FOUND) {
        copy_range(editor, begin, begin + mark);
        tool_syntax_write_calls(editor->syntax, calls,
                                (CallWriter){prompt_text_write_call, editor->prompt});
        begin += mark + STR(CALLS_MARK).size;
    }
    copy_range(editor, begin, end);
}

// Where the role is not written as ChatML writes it, the turn stays the user's.
static void copy_late_system(Editor *editor, size_t begin, size_t end) {
    const Str turn = str_slice(editor->text, begin, end), role = STR("user\n");
    const size_t open = str_find(turn, RESULT_OPEN), close = str_find_last(turn, RESULT_CLOSE);
    if (close == STR_NOT_FOUND || open > close) {
        copy_range(editor, begin, end);
        return;
    }
    const bool renamed = str_is(str_slice(turn, 0, open), "<|im_start|>user\n");
    copy_range(editor, begin, begin + open - (renamed ? role.size : 0));
    buffer_append(&editor->prompt->text, renamed ? STR("system\n") : STR(""));
    copy_range(editor, begin + open + RESULT_OPEN.size, begin + close);
    copy_range(editor, begin + close + RESULT_CLOSE.size, end);
}

// A template that folds the system message into the first user turn has none to spare.
static bool is_bare_stand_in(const Editor *editor, size_t begin, size_t end) {
    return str_is(str_slice(editor->text, begin, end), "<|im_start|>user\n<|im_end|>\n");
}

static void copy_turns(Editor *editor, const RenderedChat *rendered) {
    const Span *const spans = rendered->spans;
    for (size_t first = 0, last = 0; first < rendered->span_count; first = ++last) {
        while (last + 1 < rendered->span_count && spans[last + 1].message == spans[first].message)
            last++;
        const size_t end = MIN(spans[last].end, editor->text.size);
        const size_t begin = MIN(spans[first].begin, end);
        const Turn turn = turn_of(editor, &spans[first]);
        if (turn.kind == TURN_LATE_SYSTEM)
            copy_late_system(editor, begin, end);
        else if (turn.calls)
            copy_with_calls(editor, begin, end, turn.calls);
        else if (turn.kind != TURN_STAND_IN || !is_bare_stand_in(editor, begin, end))
            copy_with_tags(editor, begin, end, turn.tags);
    }
}

// As in transformers, the message loses its last white space if the template trims it. The
// template's own white space stays, so an empty message is followed by the usual start of an
// answer.
static Status cut_at_mark(Str *text, const RenderedChat *rendered, Error *error) {
    size_t end = str_find_last(*text, STR(END_MARK));
    if (end == STR_NOT_FOUND)
        return FAIL(error, STATUS_INVALID,
                    "the chat template does not show the last message; leave out "
                    "continue_final_message");
    const Span *span = rendered->spans;
    while (span->end <= end)
        span++;
    const bool trims = !str_starts_with(str_slice(*text, end, text->size), STR(END_MARK " "));
    while (trims && end > span->begin && is_space(text->data[end - 1]))
        end--;
    *text = str_slice(*text, 0, end);
    return STATUS_OK;
}

Status conversation_render(const ChatTemplate *template, TemplateTraits traits, const Chat *chat,
                           PromptText *prompt, Error *error) {
    *prompt = (PromptText){0};
    if (chat->continue_final_message)
        TRY(check_continuation(chat, error));
    Turns turns = {0};
    adapt(&turns, traits, chat);

    Json *messages;
    RenderedChat rendered = {0};
    Status status = json_parse(buffer_str(&turns.json), &messages, error);
    Chat adapted = *chat;
    adapted.messages = messages;
    if (status == STATUS_OK)
        status = chat_template_render(template, &adapted, &rendered, error);
    if (status == STATUS_OK)
        status = check_shown(template, &turns, &rendered, error);
    if (status == STATUS_OK && traits.drops_system && has_role(json_first(messages), "system") &&
        is_vital(json_first(messages)))
        status = refuse_role(STR("system"), error);

    Editor editor = {&turns, traits.syntax, buffer_str(&rendered.text), rendered.spans,
                     .prompt = prompt};
    if (status == STATUS_OK && chat->continue_final_message)
        status = cut_at_mark(&editor.text, &rendered, error);
    if (status == STATUS_OK)
        copy_turns(&editor, &rendered);
    rendered_chat_free(&rendered);
    json_free(&messages);
    buffer_free(&turns.json);
    free(turns.list);
    return status;
}

void prompt_text_free(PromptText *prompt) {
    buffer_free(&prompt->text);
    free(prompt->plain);
    *prompt = (PromptText){0};
}
