#include "engine/text/conversation.h"

#include "engine/base/json_write.h"
#include "engine/base/memory.h"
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
    const ChatMessage *caller; // whose calls CALLS_MARK stands for, or NULL
    ClientTags tags;
    bool is_vital; // it is a loss for the template to leave the message out
} Turn;

// What the template is given.
typedef struct {
    ChatMessage *messages; // [count]
    Turn *list;            // [count]
    size_t count;
    Arena texts; // that were rewritten
} Turns;

static void turns_free(Turns *turns) {
    arena_free(&turns->texts);
    free(turns->messages);
    free(turns->list);
}

static void add_turn(Turns *turns, Turn turn, ChatMessage message) {
    turns->list[turns->count] = turn;
    turns->messages[turns->count++] = message;
}

// Moves `content` into the message.
static void add_rewritten(Turns *turns, Turn turn, ChatMessage message, Buffer *content) {
    message.content = arena_copy(&turns->texts, buffer_str(content));
    buffer_free(content);
    add_turn(turns, turn, message);
}

static void append_call(void *buffer, Str text, bool is_markup) {
    (void)is_markup;
    buffer_append(buffer, text);
}

static void describe_tools(Buffer *out, const ToolSyntax *syntax, ToolList tools) {
    buffer_append(out, out->size > 0 ? STR("\n\n") : STR(""));
    buffer_append(out, STR("You can call these functions:\n"));
    for (const Tool *tool = tools.items; tool < tools.items + tools.count; tool++) {
        JsonWriter json = {.text = *out, .is_spaced = true};
        json_begin_object(&json, NULL);
        json_put_string(&json, "name", tool->name);
        if (tool->description.data)
            json_put_string(&json, "description", tool->description);
        if (tool->has_null_description)
            json_put_null(&json, "description");
        if (tool->parameters || tool->has_null_parameters)
            json_put_value(&json, "parameters", tool->parameters);
        json_end(&json);
        *out = json.text;
        buffer_append_byte(out, '\n');
    }
    buffer_append(out,
                  STR("\nTo call one, reply in this form, with values that fit its parameters:\n"));
    tool_syntax_write_example(syntax, (CallWriter){append_call, out});
}

// Gives how many messages it has taken.
static size_t join_leading_system(Turns *turns, TemplateTraits traits, const Chat *chat) {
    Buffer content = {0};
    size_t count = 0;
    for (; count < chat->message_count && chat->messages[count].role == MESSAGE_SYSTEM; count++) {
        if (content.size > 0 && chat->messages[count].content.size > 0)
            buffer_append(&content, STR("\n\n"));
        buffer_append(&content, chat->messages[count].content);
    }
    if (traits.lacks_tools && traits.syntax && chat->tools.count > 0)
        describe_tools(&content, traits.syntax, chat->tools);
    const Turn turn = {.tags.kind =
                           chat->tools.count > 0 ? CLIENT_TAGS_NONE : CLIENT_TAGS_INSTRUCTIONS};
    if (count > 0 || content.size > 0)
        add_rewritten(turns, turn,
                      count > 0 ? chat->messages[0] : (ChatMessage){.role = MESSAGE_SYSTEM},
                      &content);
    return count;
}

static bool is_text_result(const ChatMessage *message) {
    return message->role == MESSAGE_TOOL && message->part_count == 0;
}

// Results in a row make one turn, as some templates insist that roles alternate. Gives the last.
static size_t join_results(Turns *turns, const Chat *chat, size_t at) {
    Buffer content = {0};
    for (; at < chat->message_count && is_text_result(&chat->messages[at]); at++) {
        buffer_printf(&content, "%s%s\n", content.size > 0 ? "\n" : "", RESULT_OPEN.data);
        buffer_append(&content, chat->messages[at].content);
        buffer_printf(&content, "\n%s", RESULT_CLOSE.data);
    }
    add_rewritten(turns, (Turn){0}, (ChatMessage){.role = MESSAGE_USER}, &content);
    return at - 1;
}

static bool has_query(const Chat *chat) {
    for (size_t i = 0; i < chat->message_count; i++)
        if (chat->messages[i].role == MESSAGE_USER &&
            !str_contains(chat->messages[i].content, RESULT_OPEN))
            return true;
    return false;
}

// Given no reasoning_content, the stock templates take all before a </think> for reasoning, and
// drop it. That is right for a reply that was never split, but not for an answer that names the
// tag.
static bool only_mentions_think_close(const ChatMessage *message) {
    const Str content = message->content;
    if (message->role != MESSAGE_ASSISTANT || message->reasoning.data ||
        str_starts_with(str_trim(content), STR(THINK_OPEN)))
        return false;
    Quotation quotation = {0};
    bool mentions = false;
    for (size_t at = 0; at < content.size; at++) {
        if (str_starts_with(str_rest(content, at), STR(THINK_CLOSE))) {
            if (!quotation_is_open(&quotation) && (at == 0 || content.data[at - 1] != ' '))
                return false;
            mentions = true;
        }
        quotation_add(&quotation, content.data[at]);
    }
    return mentions;
}

// Templates pass over roles that they do not know.
static bool is_vital(const ChatMessage *message) {
    return message->role != MESSAGE_ASSISTANT && message->role != MESSAGE_USER &&
           str_trim(message->content).size > 0;
}

static Turns adapt(TemplateTraits traits, const Chat *chat) {
    Turns turns = {.messages = mem_alloc(chat->message_count + 2, sizeof(ChatMessage)),
                   .list = mem_alloc(chat->message_count + 2, sizeof(Turn))};
    const size_t first = join_leading_system(&turns, traits, chat);
    const ChatMessage user = {MESSAGE_USER, .content = STR("")};
    if (traits.needs_query && !has_query(chat))
        add_turn(&turns, (Turn){.kind = TURN_STAND_IN}, user);
    for (size_t i = first; i < chat->message_count; i++) {
        const ChatMessage *given = &chat->messages[i];
        ChatMessage message = *given;
        if (only_mentions_think_close(given))
            message.reasoning = STR("");
        Turn turn = {.kind = message.role == MESSAGE_ASSISTANT ? TURN_ASSISTANT : TURN_ORDINARY};
        Buffer content = {0};
        if (traits.needs_system_first && message.role == MESSAGE_SYSTEM) {
            buffer_append(&content, RESULT_OPEN);
            buffer_append(&content, str_trim(message.content));
            buffer_append(&content, RESULT_CLOSE);
            add_rewritten(&turns, (Turn){.kind = TURN_LATE_SYSTEM}, user, &content);
        } else if (traits.lacks_results && is_text_result(given)) {
            i = join_results(&turns, chat, i);
        } else if (chat->continue_final_message && i + 1 == chat->message_count) {
            buffer_append(&content, message.content);
            buffer_append(&content, STR(END_MARK " "));
            add_rewritten(&turns, turn, message, &content);
        } else if (traits.drops_calls && traits.syntax && turn.kind == TURN_ASSISTANT &&
                   message.tool_call_count > 0) {
            buffer_append(&content, message.content);
            buffer_append(&content, content.size > 0 ? STR("\n" CALLS_MARK) : STR(CALLS_MARK));
            turn.caller = given;
            add_rewritten(&turns, turn, message, &content);
        } else {
            turn.tags = client_tags_of_results(given, i > 0 ? given - 1 : NULL);
            turn.is_vital = is_vital(given);
            add_turn(&turns, turn, message);
        }
    }
    return turns;
}

static Status check_continuation(const Chat *chat, Error *error) {
    const ChatMessage *last =
        chat->message_count > 0 ? &chat->messages[chat->message_count - 1] : NULL;
    if (!last || last->role != MESSAGE_ASSISTANT || last->tool_call_count > 0)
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
    AUTO_FREE bool *has_turn = mem_alloc(turns->count, sizeof *has_turn);
    for (size_t i = 0; i < rendered->span_count; i++)
        if (rendered->spans[i].message >= 0 && rendered->spans[i].kind == SPAN_MESSAGE)
            has_turn[rendered->spans[i].message] = true;
    Str shown = STR(""); // the last role that was tried
    for (size_t i = 0; i < turns->count; i++) {
        const Str role = message_role_name(&turns->messages[i]);
        if (has_turn[i] || !turns->list[i].is_vital || str_equal(role, shown))
            continue;
        shown = role;
        if (!template_shows_role(template, &turns->messages[i]))
            return refuse_role(role, error);
    }
    return STATUS_OK;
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
    ARRAY_PUSH(prompt->plain, prompt->plain_count, prompt->plain_capacity,
               (PlainRange){prompt->text.size, prompt->text.size + text.size, keeps_tags});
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

static void copy_with_calls(Editor *editor, size_t begin, size_t end, const ChatMessage *caller) {
    const size_t mark = str_find_last(str_slice(editor->text, begin, end), STR(CALLS_MARK));
    if (mark != STR_NOT_FOUND) {
        copy_range(editor, begin, begin + mark);
        tool_syntax_write_calls(editor->syntax, caller,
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
        else if (turn.caller)
            copy_with_calls(editor, begin, end, turn.caller);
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
    const bool trims = !str_starts_with(str_rest(*text, end), STR(END_MARK " "));
    while (trims && end > span->begin && is_space(text->data[end - 1]))
        end--;
    *text = str_slice(*text, 0, end);
    return STATUS_OK;
}

Status conversation_render(const ChatTemplate *template, TemplateTraits traits, const Chat *chat,
                           const Json *defaults, PromptText *prompt, Error *error) {
    *prompt = (PromptText){0};
    if (chat->continue_final_message)
        TRY(check_continuation(chat, error));
    AUTO(turns_free) Turns turns = adapt(traits, chat);
    Chat adapted = *chat;
    adapted.messages = turns.messages;
    adapted.message_count = turns.count;
    AUTO(rendered_chat_free) RenderedChat rendered = {0};
    TRY(chat_render(template, &adapted, defaults, &rendered, error));
    TRY(check_shown(template, &turns, &rendered, error));
    if (traits.drops_system && turns.count > 0 && turns.messages[0].role == MESSAGE_SYSTEM &&
        is_vital(&turns.messages[0]))
        return refuse_role(STR("system"), error);

    Editor editor = {&turns, traits.syntax, buffer_str(&rendered.text), rendered.spans,
                     .prompt = prompt};
    if (chat->continue_final_message)
        TRY(cut_at_mark(&editor.text, &rendered, error));
    copy_turns(&editor, &rendered);
    return STATUS_OK;
}

void prompt_text_free(PromptText *prompt) {
    buffer_free(&prompt->text);
    free(prompt->plain);
    *prompt = (PromptText){0};
}
