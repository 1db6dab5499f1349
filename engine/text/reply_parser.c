// Bytes pass through three stages: whole characters, then markup, then, for content alone, stop
// strings.
//
// A call inside the reasoning is a draft. It is held back, and counts as a call only if the reply
// ends with no answer and no other call; otherwise it is released as the reasoning that it was.
// Likewise, a call that proves to be malformed is released as text.
#include "engine/text/reply_parser.h"

#include <assert.h>
#include <stdio.h>

#include "engine/text/reply/pieces.h"
#include "engine/text/reply/tool_call.h"
#include "engine/text/reply_text.h"

typedef enum {
    NO_CALL,
    CALL_OPENED, // and nothing of it has been sent
    CALL_BEGUN,
} CallPhase;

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
    char marks[8];   // the bytes with which markup can begin

    CallPhase call_phase;
    ToolCall call;
    Buffer call_text; // as it was written
    size_t calls_made;
    bool has_open_call; // one was begun, and its arguments will never be whole

    PieceList drafts;
    Buffer draft_text; // as it was written, until it is released

    // For the token at hand.
    PieceList pieces;
    Buffer content;
    bool may_stop, is_over;
    Str stop_string;
};

static void find_marks(ReplyParser *parser, const ToolSyntax *syntax) {
    const char *other = syntax && syntax->other_tags.open ? syntax->other_tags.open : "";
    snprintf(parser->marks, sizeof parser->marks, "<%.1s%.1s%s", syntax ? syntax->tags.open : "",
             other, syntax && syntax->body != BODY_XML ? "[{" : "");
}

ReplyParser *reply_parser_create(const Request *request, const ToolSyntax *syntax, ReplyStart start,
                                 Token think_close) {
    assert(syntax || !request->chat->tools);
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
        .call = {.syntax = syntax, .tools = request->chat->tools},
    };
    find_marks(parser, syntax);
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
    buffer_free(&p->call_text);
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

bool reply_parser_reads_tag(const ReplyParser *parser, Str spelling) {
    return parser->rules.tools && tool_syntax_has_tag(parser->call.syntax, spelling);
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
    parser->call.in_list = false;
    parser->after_think_tag = parser->at_line_start = true;
}

static PieceList *call_pieces(ReplyParser *parser) {
    return parser->phase == START_THINKING ? &parser->drafts : &parser->pieces;
}

static void begin_call(ReplyParser *parser) {
    if (parser->phase == START_THINKING) {
        if (parser->draft_text.size == 0) // reasoning has come between: the last drafts are void
            pieces_clear(&parser->drafts);
        buffer_append(&parser->draft_text, buffer_str(&parser->gap));
    } else {
        abandon_drafts(parser);
        send_content(parser, STR(""), true);
    }
    pieces_add(call_pieces(parser), PIECE_CALL, buffer_str(&parser->call.name));
    buffer_truncate(&parser->gap, 0);
    parser->call_phase = CALL_BEGUN;
    parser->after_think_tag = false;
    parser->at_line_start = true;
}

static void end_call(ReplyParser *parser, bool is_whole) {
    parser->call_phase = NO_CALL;
    if (parser->phase == START_THINKING) {
        buffer_append(&parser->draft_text, buffer_str(&parser->call_text));
        if (!is_whole || !parser->call.well_formed)
            abandon_drafts(parser);
        return;
    }
    parser->calls_made++;
    parser->has_open_call |= !is_whole;
    parser->after_call = true;
    parser->is_over |= is_whole && parser->rules.single_call;
}

// What has been sent of a call cannot be taken back, so it stays open. The text is not read again.
static void release_call(ReplyParser *parser) {
    const bool is_draft = parser->call_phase == CALL_BEGUN && parser->phase == START_THINKING;
    if (parser->call_phase == CALL_BEGUN)
        end_call(parser, false);
    parser->call_phase = NO_CALL;
    if (!is_draft)
        send_text(parser, buffer_str(&parser->call_text));
}

// A tool that was not declared is still called, so that the client can correct the model. But such
// a call is no draft, and must have its opening tag.
static bool call_counts(const ReplyParser *parser) {
    const ToolCall *call = &parser->call;
    return call->tool || (call->wrapped && parser->phase != START_THINKING);
}

// False if the call goes on, and there is no more to read.
static bool read_call(ReplyParser *parser, Scanner *scanner) {
    const Str start = scanner->rest;
    ToolCall *call = &parser->call;
    const CallStep step = tool_call_read(call, scanner);
    buffer_append(&parser->call_text, str_slice(start, 0, start.size - scanner->rest.size));
    if (step == CALL_NAMED && call_counts(parser))
        begin_call(parser);
    if (parser->call_phase == CALL_BEGUN) {
        pieces_add(call_pieces(parser), PIECE_ARGUMENTS, buffer_str(&call->arguments));
        buffer_truncate(&call->arguments, 0);
    }
    if (step == CALL_ENDED)
        end_call(parser, true);
    else if (step == CALL_MALFORMED || (step == CALL_NAMED && parser->call_phase != CALL_BEGUN))
        release_call(parser);
    return step != CALL_GOES_ON;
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

// Where the answer has a form, JSON without a tag is that answer.
static bool scan_call(ReplyParser *parser, Scanner *scanner) {
    const bool in_answer = parser->phase != START_THINKING;
    const bool is_barred = in_answer ? (parser->has_form && parser->has_content) ||
                                           (parser->rules.single_call && parser->calls_made > 0)
                                     : parser->has_grammar;
    return parser->rules.tools && !is_barred &&
           tool_call_open(&parser->call, scanner, in_answer && parser->at_line_start,
                          in_answer && !parser->has_content && !parser->has_form);
}

// Reads one tag, or the text up to where the next may begin.
static void read_text(ReplyParser *parser, Scanner *scanner) {
    const Str start = scanner->rest;
    const bool opens = parser->phase == START_EITHER && scan_literal(scanner, STR(THINK_OPEN));
    const bool closes = parser->phase == START_THINKING && !parser->has_grammar &&
                        scan_spelled_think_close(scanner);
    const bool calls = !opens && !closes && scan_call(parser, scanner);
    if (scanner->starved) {
        scanner->rest = start;
        return;
    }
    if (parser->phase == START_EITHER)
        parser->phase = START_ANSWER;
    const Str markup = str_slice(start, 0, start.size - scanner->rest.size);
    if (opens || closes) {
        pass_think_tag(parser, markup, opens ? START_THINKING : START_ANSWER);
    } else if (calls) {
        parser->call_phase = CALL_OPENED;
        buffer_truncate(&parser->call_text, 0);
        buffer_append(&parser->call_text, markup);
    } else {
        send_text(parser, scan_text(scanner, parser->marks));
    }
}

static void read_unread(ReplyParser *parser, bool is_last) {
    Scanner scanner = {.rest = buffer_str(&parser->unread), .is_last = is_last};
    for (bool has_more = true; has_more && !parser->is_over && !scanner.starved;) {
        if (parser->call_phase != NO_CALL)
            has_more = read_call(parser, &scanner);
        else if (scanner.rest.size > 0)
            read_text(parser, &scanner);
        else
            has_more = false;
    }
    buffer_drop_front(&parser->unread, parser->unread.size - scanner.rest.size);
}

// Reads all that is left of the reasoning or of the answer.
static void read_to_end(ReplyParser *parser) {
    read_unread(parser, true);
    if (parser->phase == START_THINKING && parser->call_phase != NO_CALL)
        release_call(parser);
}

// Whether what is held back is a call's markup, and holds nothing else.
static bool is_in_markup(const ReplyParser *parser) {
    const ToolCall *call = &parser->call;
    if (parser->call_phase == CALL_OPENED)
        return call->wrapped && !tool_call_has_arguments(call);
    Scanner unread = {.rest = buffer_str(&parser->unread), .is_last = true};
    return parser->call_phase == CALL_BEGUN || call->in_list ||
           (parser->rules.tools && scan_opening_tag(call->syntax, &unread));
}

// A call that the token limit cuts off is left open, so that half a file does not look whole.
static void end_reply(ReplyParser *parser, Finish finish) {
    const bool is_cut = finish != FINISH_STOP && parser->phase != START_THINKING;
    if (is_cut && is_in_markup(parser)) {
        parser->after_call = true;
    } else {
        if (is_cut && parser->call_phase == CALL_OPENED)
            release_call(parser);
        read_to_end(parser);
    }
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
    event->awaits_tools = event->finish == FINISH_STOP && parser->calls_made > 0 &&
                          parser->call_phase == NO_CALL && !parser->has_open_call;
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
