#include "engine/text/client_tags.h"

#include "engine/base/sizes.h"

#define CALL_OPEN STR("<tool_call>")
#define CALL_CLOSE STR("</tool_call>")
#define TOOLS_CLOSE STR("</tools>")
#define PARTING STR("</tool_response>\n<tool_response>")

static Str from(Str text, size_t begin) {
    return str_slice(text, begin, text.size);
}

static size_t count_in(Str text, Str needle) {
    size_t count = 0;
    for (size_t at; (at = str_find(text, needle)) != STR_NOT_FOUND; count++)
        text = from(text, at + needle.size);
    return count;
}

// The text with which a content begins, or ends.
static Str edge_of(const Json *content, bool is_end) {
    const Json *edge = json_first(content);
    while (is_end && json_next(edge))
        edge = json_next(edge);
    return str_trim(json_string(edge ? json_get(edge, "text") : content));
}

ClientTags client_tags_of_results(const Json *message, const Json *previous) {
    const Json *content = json_get(message, "content");
    if (!str_is(json_string(json_get(message, "role")), "user") ||
        !str_starts_with(edge_of(content, false), RESULT_OPEN) ||
        !str_ends_with(edge_of(content, true), RESULT_CLOSE))
        return (ClientTags){0};
    if (!str_is(json_string(json_get(previous, "role")), "assistant"))
        return (ClientTags){CLIENT_TAGS_RESULTS, 0};
    return (ClientTags){CLIENT_TAGS_RESULTS,
                        json_count(json_get(previous, "tool_calls")) +
                            count_in(json_string(json_get(previous, "content")), CALL_CLOSE)};
}

// Retrieved text and the tools' descriptions stand before the end of the list of tools.
static TagSearch search_instructions(Str turn) {
    const size_t end_of_tools = str_find_last(turn, TOOLS_CLOSE);
    return (TagSearch){from(turn, end_of_tools == STR_NOT_FOUND ? 0 : end_of_tools),
                       .takes_all = true};
}

// A parting that a result has forged makes more results than there were calls. Which one it is
// cannot be told, so then they all stay text.
static TagSearch search_results(Str turn, size_t calls) {
    const size_t open = str_find(turn, RESULT_OPEN), close = str_find_last(turn, RESULT_CLOSE);
    if (close == STR_NOT_FOUND || open > close)
        return (TagSearch){0};
    const Str results = str_slice(turn, open, close);
    return (TagSearch){results, .takes_opening = true,
                       .takes_partings = count_in(results, PARTING) + 1 == calls,
                       .closing = str_slice(turn, close, close + RESULT_CLOSE.size)};
}

TagSearch client_tags_search(ClientTags tags, Str turn) {
    return tags.kind == CLIENT_TAGS_INSTRUCTIONS ? search_instructions(turn)
           : tags.kind == CLIENT_TAGS_RESULTS    ? search_results(turn, tags.calls)
                                                 : (TagSearch){0};
}

// The size of the tag with which the rest begins, or 0.
static size_t match(const TagSearch *search) {
    const Str all[] = {CALL_OPEN, CALL_CLOSE, RESULT_OPEN, RESULT_CLOSE};
    if (search->takes_opening)
        return RESULT_OPEN.size;
    if (search->takes_partings && str_starts_with(search->rest, PARTING))
        return PARTING.size;
    for (size_t i = 0; search->takes_all && i < COUNT_OF(all); i++)
        if (str_starts_with(search->rest, all[i]))
            return all[i].size;
    return 0;
}

bool client_tags_next(TagSearch *search, Str *tag) {
    for (; search->rest.size > 0; search->rest = from(search->rest, 1)) {
        const size_t size = search->rest.data[0] == '<' ? match(search) : 0;
        if (size > 0) {
            *tag = str_slice(search->rest, 0, size);
            search->rest = from(search->rest, size);
            search->takes_opening = false;
            return true;
        }
    }
    *tag = search->closing;
    search->closing = (Str){0};
    return tag->size > 0;
}
