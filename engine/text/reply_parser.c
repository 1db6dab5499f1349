// Bytes pass through three stages: whole characters, then markup, then, for content alone, stop
// strings.
//
// A call inside the reasoning is a draft. It is held back, and counts as a call only if the reply
// ends with no answer and no other call; otherwise it is released as the reasoning that it was.
#include "engine/text/reply_parser.h"

#include "engine/text/reply/tool_call.h"
#include "engine/text/reply_text.h"

struct ReplyParser {
    ChatRules rules;
    bool has_form, has_grammar;
    Token think_close;
    ReplyText characters, stops;

    ReplyStart phase;
    Buffer unread;        // may yet prove to be markup
    Buffer gap;           // white space, which is dropped if markup follows
    bool after_think_tag; // and so line breaks belong to it
    bool at_line_start;
    bool has_content;
    bool after_call; // and nothing but white space since
    ToolCall call;
    size_t calls_made;

    PieceList drafts;
    Buffer draft_text; // as it was written, until it is released

    // For the token at hand.
    PieceList pieces;
    Buffer content;
    bool may_stop, is_over;
    Str stop_string;
};

ReplyParser *reply_parser_create(const Request *request, ReplyStart start, Token think_close) {
    ReplyParser *parser = mem_alloc(1, sizeof *parser);
    *parser = (ReplyParser){
        .rules = *request->chat,
        .has_form = request->form.kind != ANSWER_FREE,
        .think_close = think_close,
        .characters = reply_text_create(NULL, 0, false),
        .stops = reply_text_create(request->stop, request->stop_count,
                                   request->include_stop_str_in_output),
        .phase = start,
        .at_line_start = true,
    };
    return parser;
}

void reply_parser_free(ReplyParser **parser) {
    ReplyParser *p = *parser;
    if (!p)
        return;
    reply_text_free(&p->characters);
    reply_text_free(&p->stops);
    buffer_free(&p->unread);
    buffer_free(&p->gap);
    tool_call_free(&p->call);
    pieces_free(&p->drafts);
    buffer_free(&p->draft_text);
    pieces_free(&p->pieces);
    buffer_free(&p->content);
    free(p);
    *parser = NULL;
}

void reply_parser_trust_grammar(ReplyParser *parser) {
    parser->has_grammar = true;
}

// Sending

static void send_reasoning(ReplyParser *parser, Str text) {
    pieces_add(&parser->pieces, parser->rules.split_reasoning ? PIECE_REASONING : PIECE_CONTENT,
               text);
}

// The tags around reasoning, and their white space, show only if it is not split off.
static void send_think_markup(ReplyParser *parser, Str text) {
    if (parser->rules.split_reasoning)
        return;
    if (parser->draft_text.size > 0)
        buffer_append(&parser->draft_text, text);
    else
        send_reasoning(parser, text);
}

// With `is_last`, what might have begun a stop string is let go.
static void send_content(ReplyParser *parser, Str text, bool is_last) {
    if (parser->is_over)
        return;
    const Release release = reply_text_add(&parser->stops, text, parser->may_stop, is_last);
    pieces_add(&parser->pieces, PIECE_CONTENT, release.text);
    parser->stop_string = release.stop;
    parser->is_over = release.stop.size > 0;
}

static void release_drafts(ReplyParser *parser) {
    send_reasoning(parser, buffer_str(&parser->draft_text));
    buffer_truncate(&parser->draft_text, 0);
}

static void abandon_drafts(ReplyParser *parser) {
    release_drafts(parser);
    pieces_clear(&parser->drafts);
}

static void promote_drafts(ReplyParser *parser) {
    const bool lost_tag = parser->draft_text.size > 0 || parser->phase == START_THINKING;
    buffer_truncate(&parser->draft_text, 0);
    if (lost_tag)
        send_think_markup(parser, STR("\n" THINK_CLOSE "\n\n"));
    const Piece *drafts = pieces_view(&parser->drafts);
    for (size_t i = 0; i < parser->drafts.count; i++) {
        if (drafts[i].kind == PIECE_CALL && parser->calls_made++ > 0 && parser->rules.single_call)
            break;
        pieces_add(&parser->pieces, drafts[i].kind, drafts[i].text);
    }
}

static void send_words(ReplyParser *parser, Str words) {
    if (parser->phase == START_THINKING) {
        release_drafts(parser);
        send_reasoning(parser, buffer_str(&parser->gap));
        send_reasoning(parser, words);
    } else {
        abandon_drafts(parser);
        if (parser->has_content || !parser->after_call)
            send_content(parser, buffer_str(&parser->gap), false);
        send_content(parser, words, false);
        parser->has_content = true;
        parser->after_call = false;
    }
    buffer_truncate(&parser->gap, 0);
}

// Text that is no markup.
static void send_text(ReplyParser *parser, Str text) {
    parser->at_line_start = str_ends_with(text, STR("\n"));
    size_t begin = 0;
    while (parser->after_think_tag && begin < text.size && text.data[begin] == '\n')
        begin++;
    send_think_markup(parser, str_slice(text, 0, begin));
    parser->after_think_tag &= begin == text.size;

    const Str rest = str_slice(text, begin, text.size);
    const bool markup_may_follow =
        parser->rules.tools || (parser->phase == START_THINKING && parser->rules.split_reasoning);
    const Str words = markup_may_follow ? str_trim(rest) : rest;
    const size_t first = (size_t)(words.data - rest.data);
    buffer_append(&parser->gap, str_slice(rest, 0, first));
    if (words.size > 0)
        send_words(parser, words);
    buffer_append(&parser->gap, str_slice(rest, first + words.size, rest.size));
}

// Reading

static void pass_think_tag(ReplyParser *parser, Str tag, ReplyStart phase) {
    send_think_markup(parser, buffer_str(&parser->gap));
    buffer_truncate(&parser->gap, 0);
    send_think_markup(parser, tag);
    parser->phase = phase;
    parser->after_think_tag = parser->at_line_start = true;
}

static void begin_call(ReplyParser *parser, CallHead head, const Json *tool, Str markup) {
    if (parser->phase == START_THINKING) {
        if (parser->draft_text.size == 0) // reasoning has come between: the last drafts are void
            pieces_clear(&parser->drafts);
        buffer_append(&parser->draft_text, buffer_str(&parser->gap));
        buffer_append(&parser->draft_text, markup);
        tool_call_begin(&parser->call, head, tool, &parser->drafts);
    } else {
        abandon_drafts(parser);
        send_content(parser, STR(""), true);
        tool_call_begin(&parser->call, head, tool, &parser->pieces);
    }
    buffer_truncate(&parser->gap, 0);
    parser->after_think_tag = false;
    parser->at_line_start = true;
}

static void read_call(ReplyParser *parser, Scanner *scanner) {
    const Str start = scanner->rest;
    ToolCall *call = &parser->call;
    tool_call_read(call, scanner);
    if (parser->phase == START_THINKING) {
        buffer_append(&parser->draft_text, str_slice(start, 0, start.size - scanner->rest.size));
        if (call->phase == CALL_NONE && !call->well_formed)
            abandon_drafts(parser);
    } else if (call->phase == CALL_NONE) {
        parser->calls_made++;
        parser->after_call = true;
        parser->is_over = parser->rules.single_call;
    }
}

// Ordinary tokens that spell </think> are likely a quotation, unless the template's two line breaks
// or the end of the reply follow them.
static bool scan_spelled_think_close(Scanner *scanner) {
    const Str start = scanner->rest;
    if (!scan_literal(scanner, STR(THINK_CLOSE)))
        return false;
    const Str after = scanner->rest;
    const bool closes = scan_literal(scanner, STR("\n\n")) || scan_end(scanner);
    scanner->rest = closes ? after : start;
    return closes;
}

// A tool that was not declared is still called, so that the client can correct the model. But such
// a call is no draft; and one without <tool_call> must be declared, and begin a line of the answer.
static bool scan_call(const ReplyParser *parser, Scanner *scanner, CallHead *head,
                      const Json **tool) {
    const Str start = scanner->rest;
    const bool is_barred = parser->phase == START_THINKING
                               ? parser->has_grammar
                               : parser->has_form && parser->has_content;
    if (!parser->rules.tools || is_barred || !tool_call_scan_head(scanner, head))
        return false;
    *tool = schema_find_tool(parser->rules.tools, head->name);
    const bool counts = parser->phase == START_THINKING
                            ? head->wrapped && *tool
                            : head->wrapped || (*tool && parser->at_line_start);
    if (!counts)
        scanner->rest = start;
    return counts;
}

// Reads one tag, or the text up to where the next may begin.
static void read_text(ReplyParser *parser, Scanner *scanner) {
    const Str start = scanner->rest;
    CallHead head;
    const Json *tool = NULL;
    const bool opens = parser->phase == START_EITHER && scan_literal(scanner, STR(THINK_OPEN));
    const bool closes = parser->phase == START_THINKING && !parser->has_grammar &&
                        scan_spelled_think_close(scanner);
    const bool calls = !opens && !closes && scan_call(parser, scanner, &head, &tool);
    if (scanner->starved) {
        scanner->rest = start;
        return;
    }
    if (parser->phase == START_EITHER)
        parser->phase = START_ANSWER;
    const Str markup = str_slice(start, 0, start.size - scanner->rest.size);
    if (opens || closes)
        pass_think_tag(parser, markup, opens ? START_THINKING : START_ANSWER);
    else if (calls)
        begin_call(parser, head, tool, markup);
    else
        send_text(parser, scan_text(scanner, "<"));
}

static void read_unread(ReplyParser *parser, bool is_last) {
    Scanner scanner = {.rest = buffer_str(&parser->unread), .is_last = is_last};
    while (!parser->is_over && !scanner.starved) {
        if (parser->call.phase != CALL_NONE)
            read_call(parser, &scanner);
        if (parser->call.phase != CALL_NONE || parser->is_over || scanner.rest.size == 0)
            break;
        read_text(parser, &scanner);
    }
    buffer_drop_front(&parser->unread, parser->unread.size - scanner.rest.size);
}

// Reads all that is left of the reasoning or of the answer.
static void read_to_end(ReplyParser *parser) {
    read_unread(parser, true);
    if (parser->phase == START_THINKING && parser->call.phase != CALL_NONE) {
        parser->call.phase = CALL_NONE;
        abandon_drafts(parser);
    }
}

// A call that the token limit cuts off is left open, so that half a file does not look whole.
static void end_reply(ReplyParser *parser, Finish finish) {
    const bool in_markup = parser->call.phase != CALL_NONE ||
                           str_starts_with(buffer_str(&parser->unread), STR(CALL_OPEN));
    if (finish != FINISH_STOP && in_markup && parser->phase != START_THINKING)
        parser->after_call = true;
    else
        read_to_end(parser);
    if (parser->is_over)
        return;

    if (finish == FINISH_STOP && parser->drafts.count > 0) {
        promote_drafts(parser);
        return;
    }
    release_drafts(parser);
    const Str gap = parser->after_call ? STR("") : buffer_str(&parser->gap);
    if (parser->phase == START_THINKING)
        send_think_markup(parser, gap);
    else
        send_content(parser, gap, true);
}

static void fill_event(ReplyParser *parser, Event *event) {
    event->pieces = pieces_view(&parser->pieces);
    event->piece_count = parser->pieces.count;
    for (size_t i = 0; i < event->piece_count; i++)
        if (event->pieces[i].kind == PIECE_CONTENT)
            buffer_append(&parser->content, event->pieces[i].text);
    event->text = buffer_str(&parser->content);
    event->stop_string = parser->stop_string;
    if (parser->is_over)
        event->finish = FINISH_STOP;
    event->awaits_tools =
        event->finish == FINISH_STOP && parser->calls_made > 0 && parser->call.phase == CALL_NONE;
}

void reply_parser_add(ReplyParser *parser, Str bytes, bool may_stop, Event *event) {
    pieces_clear(&parser->pieces);
    buffer_truncate(&parser->content, 0);
    parser->may_stop = may_stop;
    parser->stop_string = STR("");

    const bool thinking = parser->phase == START_THINKING;
    const bool closes = thinking && event->token == parser->think_close;
    const bool is_last = event->finish != FINISH_NONE;
    const Release whole =
        reply_text_add(&parser->characters, closes ? STR("") : bytes, false, closes || is_last);
    buffer_append(&parser->unread, whole.text);
    if (closes) {
        read_to_end(parser);
        if (parser->phase == START_THINKING)
            pass_think_tag(parser, bytes, START_ANSWER);
    }
    read_unread(parser, false);
    if (is_last)
        end_reply(parser, event->finish);
    event->is_reasoning = thinking && !closes;
    fill_event(parser, event);
}
