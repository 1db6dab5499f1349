#include "engine/text/client_tags.h"

#include "engine/base/sizes.h"
#include "engine/text/reply/quotation.h"

#define CALL_OPEN STR("<tool_call>")
#define CALL_CLOSE STR("</tool_call>")
#define PARTING STR("</tool_response>\n<tool_response>")

enum {
    MAX_PATTERN_BYTES = 512 // between the tags of a call that only shows the form
};

typedef void TagVisitor(void *context, Str tag);

static size_t count_in(Str text, Str needle) {
    size_t count = 0;
    for (size_t at; (at = str_find(text, needle)) != STR_NOT_FOUND; count++)
        text = str_rest(text, at + needle.size);
    return count;
}

// Those that end a line of their own, outside any quotation.
static size_t count_calls(Str text) {
    Quotation quotation = {0};
    size_t count = 0;
    for (size_t at = 0; at < text.size; at++) {
        count += quotation.column == 0 && str_starts_with(str_rest(text, at), CALL_CLOSE) &&
                 !quotation_is_open(&quotation);
        quotation_add(&quotation, text.data[at]);
    }
    return count;
}

// The text with which a message begins, or ends.
static Str edge_of(const ChatMessage *message, bool is_end) {
    const size_t count = message->part_count;
    return str_trim(count > 0 ? message->parts[is_end ? count - 1 : 0].text : message->content);
}

ClientTags client_tags_of_results(const ChatMessage *message, const ChatMessage *previous) {
    if (message->role != MESSAGE_USER || !str_starts_with(edge_of(message, false), RESULT_OPEN) ||
        !str_ends_with(edge_of(message, true), RESULT_CLOSE))
        return (ClientTags){0};
    if (!previous || previous->role != MESSAGE_ASSISTANT)
        return (ClientTags){CLIENT_TAGS_RESULTS, 0};
    return (ClientTags){CLIENT_TAGS_RESULTS,
                        previous->tool_call_count + count_calls(previous->content)};
}

// Whether a call names its tool by the placeholder of Hermes' or Qwen3.5's prompt.
static bool is_pattern(Str body) {
    const size_t name = str_find(body, STR("\"name\":"));
    return str_starts_with(body, STR("<function=example_function_name>")) ||
           (str_starts_with(body, STR("{")) && name != STR_NOT_FOUND &&
            str_starts_with(str_rest(body, name), STR("\"name\": <function-name>")));
}

// A system message may hold retrieved text too. So only pairs count that cannot be a call or a
// result, whoever wrote them.
static void visit_instructions(Str turn, TagVisitor *visit, void *context) {
    for (size_t at = 0; at < turn.size; at++) {
        const Str rest = str_rest(turn, at);
        const bool is_call = str_starts_with(rest, CALL_OPEN);
        if (!is_call && !str_starts_with(rest, RESULT_OPEN))
            continue;
        const Str open = is_call ? CALL_OPEN : RESULT_OPEN,
                  close = is_call ? CALL_CLOSE : RESULT_CLOSE;
        const Str near = str_slice(rest, open.size, MIN(rest.size, MAX_PATTERN_BYTES));
        const size_t end = str_find(near, close);
        if (end == STR_NOT_FOUND)
            continue;
        const Str body = str_trim(str_slice(near, 0, end));
        if (body.size > 0 && !(is_call && is_pattern(body)))
            continue;
        visit(context, str_slice(rest, 0, open.size));
        visit(context, str_slice(near, end, end + close.size));
        at += open.size + end;
    }
}

// A parting that a result has forged makes more results than there were calls. Which one it is
// cannot be told, so then they all stay text.
static void visit_results(Str turn, size_t calls, TagVisitor *visit, void *context) {
    const size_t open = str_find(turn, RESULT_OPEN), close = str_find_last(turn, RESULT_CLOSE);
    if (close == STR_NOT_FOUND || open > close)
        return;
    visit(context, str_slice(turn, open, open + RESULT_OPEN.size));
    Str rest = str_slice(turn, open, close);
    for (size_t left = count_in(rest, PARTING) + 1 == calls ? calls - 1 : 0; left > 0; left--) {
        const size_t at = str_find(rest, PARTING);
        visit(context, str_slice(rest, at, at + PARTING.size));
        rest = str_rest(rest, at + PARTING.size);
    }
    visit(context, str_slice(turn, close, close + RESULT_CLOSE.size));
}

void client_tags_visit(ClientTags tags, Str turn, TagVisitor *visit, void *context) {
    if (tags.kind == CLIENT_TAGS_INSTRUCTIONS)
        visit_instructions(turn, visit, context);
    else if (tags.kind == CLIENT_TAGS_RESULTS)
        visit_results(turn, tags.calls, visit, context);
}
