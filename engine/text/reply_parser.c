// Bytes pass through four stages: the bounds of the reasoning, whole characters, the markup of
// calls, and then, for content alone, stop strings.
//
// A call inside the reasoning is a draft. It is held back, and counts as a call only if the reply
// ends with no answer and no other call; otherwise it is released as the reasoning that it was.
// Likewise, a call that proves to be malformed is released as text. From a call in an open
// quotation on, all is held back until it is known whether that is ever closed.
#include "engine/text/reply_parser.h"

#include <assert.h>
#include <stdio.h>

#include "engine/text/reply/lookahead.h"
#include "engine/text/reply/pieces.h"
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

    Reasoning reasoning;
    Buffer unsorted;     // may yet prove to be reasoning, a tag around it, or the answer
    size_t sorted_size;  // of the bytes before those
    int tokens_reported; // of reasoning
    bool is_thinking, drops_think_tags;

    Quotation quotation; // where `unread` begins
    Lookahead lookahead;
    CallCheck check;
    bool has_failed_check;

    size_t read_size;     // of the text before `unread`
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
    Finish finish;
    bool may_stop, is_over;
    Str stop_string;
};

static void find_marks(ReplyParser *parser, const ToolSyntax *syntax) {
    const char *other = syntax && syntax->other_tags.open ? syntax->other_tags.open : "";
    snprintf(parser->marks, sizeof parser->marks, "<%.1s%.1s%s", syntax ? syntax->tags.open : "",
             other, syntax && syntax->body != BODY_XML ? "[{" : "");
}

Reasoning reply_reasoning_at(const Request *request, ReplyStart start, bool has_grammar) {
    const ChatRules *rules = request->chat;
    const bool is_demanded = rules->must_call || request->form.kind != ANSWER_FREE;
    const bool may_begin = start == START_EITHER || (start == START_ANSWER && !is_demanded);
    return (Reasoning){.phase = start == START_THINKING ? REASONING_GOES_ON
                                : may_begin             ? REASONING_MAY_BEGIN
                                                        : REASONING_OVER,
                       .has_budget = rules->has_thinking_budget,
                       .must_answer = has_grammar || rules->must_call};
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
        .reasoning = reply_reasoning_at(request, start, false),
        .is_thinking = start == START_THINKING,
        .drops_think_tags = start != START_PLAIN && request->chat->split_reasoning &&
                            request->form.kind == ANSWER_FREE,
        .lookahead = {.call = {.syntax = syntax, .tools = request->chat->tools}},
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
    buffer_free(&p->unsorted);
    tool_call_free(&p->lookahead.call);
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

void reply_parser_resume(ReplyParser *parser, Quotation quotation) {
    parser->quotation = parser->reasoning.quotation = quotation;
}

void reply_parser_trust_grammar(ReplyParser *parser, CallCheck check) {
    parser->has_grammar = parser->call.has_grammar = parser->reasoning.must_answer = true;
    parser->check = check;
}

bool reply_parser_reads_tag(const ReplyParser *parser, Str spelling) {
    return is_think_tag(spelling) ||
           (parser->rules.tools && tool_syntax_has_tag(parser->call.syntax, spelling));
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
    const bool lost_tag = parser->draft_text.size > 0 || parser->is_thinking;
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
    if (parser->is_thinking) {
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
    quotation_add_text(&parser->quotation, text);
    parser->at_line_start = str_ends_with(text, STR("\n"));
    size_t begin = 0;
    while (parser->after_think_tag && begin < text.size && text.data[begin] == '\n')
        begin++;
    send_think_markup(parser, str_slice(text, 0, begin));
    parser->after_think_tag &= begin == text.size;

    const Str rest = str_slice(text, begin, text.size);
    const bool markup_may_follow =
        parser->rules.tools ||
        (parser->is_thinking
             ? parser->rules.split_reasoning
             : parser->drops_think_tags && !parser->has_content && str_trim(rest).size == 0);
    const Str words = markup_may_follow ? str_trim(rest) : rest;
    const size_t first = (size_t)(words.data - rest.data);
    buffer_append(&parser->gap, str_slice(rest, 0, first));
    if (words.size > 0)
        send_words(parser, words);
    buffer_append(&parser->gap, str_slice(rest, first + words.size, rest.size));
}

// Reading

static void pass_think_tag(ReplyParser *parser, Str tag) {
    send_think_markup(parser, buffer_str(&parser->gap));
    buffer_truncate(&parser->gap, 0);
    send_think_markup(parser, tag);
    parser->is_thinking = !parser->is_thinking;
    parser->quotation = (Quotation){0};
    parser->call.in_list = false;
    parser->after_think_tag = parser->at_line_start = true;
}

static PieceList *call_pieces(ReplyParser *parser) {
    return parser->is_thinking ? &parser->drafts : &parser->pieces;
}

static void begin_call(ReplyParser *parser) {
    if (parser->is_thinking) {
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
    parser->quotation = (Quotation){0};
    parser->after_think_tag = false;
    parser->at_line_start = true;
}

static void end_call(ReplyParser *parser, bool is_whole) {
    parser->call_phase = NO_CALL;
    if (parser->is_thinking) {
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
    const bool is_draft = parser->call_phase == CALL_BEGUN && parser->is_thinking;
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
    return call->tool || (call->wrapped && !parser->is_thinking);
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

static bool may_call(const ReplyParser *parser) {
    const bool is_barred = parser->is_thinking
                               ? parser->has_grammar
                               : (parser->has_form && parser->has_content) ||
                                     (parser->rules.single_call && parser->calls_made > 0);
    return parser->rules.tools && !is_barred;
}

// Where the answer has a form, JSON without a tag is that answer.
static bool scan_call(ReplyParser *parser, Scanner *scanner) {
    const bool in_answer = !parser->is_thinking;
    return may_call(parser) &&
           tool_call_open(&parser->call, scanner, in_answer && parser->at_line_start,
                          in_answer && !parser->has_content && !parser->has_form);
}

// A </think> once more, or a think block with nothing in it.
static bool scan_stray_think_tags(Scanner *scanner) {
    const Str start = scanner->rest;
    if (scan_literal(scanner, STR(THINK_OPEN)))
        scan_space(scanner);
    if (scan_literal(scanner, STR(THINK_CLOSE)))
        return true;
    scanner->rest = start;
    return false;
}

// After a call, even an opening tag may be meant to close it.
static bool scan_stray_call_tag(const ReplyParser *parser, Scanner *scanner) {
    if (parser->has_open_call) // its text is content, tags and all
        return false;
    if (parser->is_thinking ? parser->draft_text.size > 0 : parser->after_call) {
        const Str start = scanner->rest;
        if (scan_opening_tag(parser->call.syntax, scanner)) {
            scan_space(scanner);
            if (scan_end(scanner) || scan_stray_tag(scanner))
                return true;
        }
        scanner->rest = start;
        return scan_stray_tag(scanner);
    }
    return parser->calls_made > 0 && parser->at_line_start && scan_stray_tag(scanner);
}

static void drop_stray_tag(ReplyParser *parser, Str tag, bool is_think_tag) {
    quotation_add_text(&parser->quotation, tag);
    if (parser->is_thinking) {
        buffer_append(&parser->draft_text, buffer_str(&parser->gap));
        buffer_append(&parser->draft_text, tag);
    }
    buffer_truncate(&parser->gap, 0);
    parser->after_think_tag = is_think_tag;
}

// Reads one tag, or the text up to where the next may begin.
static void read_text(ReplyParser *parser, Scanner *scanner) {
    const Str start = scanner->rest;
    const bool calls = scan_call(parser, scanner);
    const bool has_think_tag = !calls && parser->drops_think_tags && !parser->is_thinking &&
                               (!parser->has_content || parser->after_call) &&
                               scan_stray_think_tags(scanner);
    const bool is_stray = has_think_tag || (!calls && scan_stray_call_tag(parser, scanner));
    if (scanner->starved) {
        scanner->rest = start;
        return;
    }
    const Str markup = str_slice(start, 0, start.size - scanner->rest.size);
    if (calls) {
        parser->call_phase = CALL_OPENED;
        buffer_truncate(&parser->call_text, 0);
        buffer_append(&parser->call_text, markup);
    } else if (is_stray) {
        drop_stray_tag(parser, markup, has_think_tag);
    } else {
        send_text(parser, scan_text(scanner, parser->marks));
    }
}

// A grammar leaves quotations free, so calls that turn out not to be in one have yet to pass it.
// Those that do not are read as the grammar has read them. A quotation that is cut off stays one.
static void follow_lookahead(ReplyParser *parser, Scanner *scanner) {
    Lookahead *lookahead = &parser->lookahead;
    const Str held = scanner->rest;
    const bool is_last = scanner->is_last || parser->finish == FINISH_STOP;
    const Verdict verdict = lookahead_read(lookahead, held, is_last);
    const bool waits =
        verdict == VERDICT_OPEN || (verdict == VERDICT_UNCLOSED && parser->has_grammar && !is_last);
    scanner->starved = waits && (parser->finish == FINISH_NONE || parser->is_thinking);
    if (scanner->starved)
        return;
    lookahead->is_active = false;
    if (waits || verdict == VERDICT_QUOTED) {
        const size_t size = waits ? held.size : lookahead->end - lookahead->begin;
        send_text(parser, str_slice(held, 0, size));
        scanner->rest = str_slice(held, size, held.size);
        if (!parser->has_grammar)
            parser->quotation = lookahead->quotation;
    } else if (parser->has_grammar &&
               !parser->check.allows(parser->check.context, str_trim(held))) {
        parser->has_failed_check = true;
    } else {
        parser->quotation = (Quotation){0};
    }
}

static void read_quoted_text(ReplyParser *parser, Scanner *scanner) {
    const size_t place = parser->read_size + parser->unread.size - scanner->rest.size;
    if (scanner->rest.data[0] == '<' && may_call(parser) && !parser->has_failed_check)
        lookahead_begin(&parser->lookahead, parser->quotation, place);
    else
        send_text(parser, scan_text(scanner, parser->marks));
}

static void read_unread(ReplyParser *parser, bool is_last) {
    Scanner scanner = {.rest = buffer_str(&parser->unread), .is_last = is_last};
    for (bool has_more = true; has_more && !parser->is_over && !scanner.starved;) {
        if (parser->call_phase != NO_CALL)
            has_more = read_call(parser, &scanner);
        else if (scanner.rest.size == 0)
            has_more = false;
        else if (parser->lookahead.is_active)
            follow_lookahead(parser, &scanner);
        else if (quotation_is_open(&parser->quotation))
            read_quoted_text(parser, &scanner);
        else
            read_text(parser, &scanner);
    }
    parser->read_size += parser->unread.size - scanner.rest.size;
    buffer_drop_front(&parser->unread, parser->unread.size - scanner.rest.size);
}

// Reads all that is left of the reasoning or of the answer.
static void read_to_end(ReplyParser *parser) {
    read_unread(parser, true);
    if (parser->is_thinking && parser->call_phase != NO_CALL)
        release_call(parser);
}

// Whether what is held back is a call's markup, and holds nothing else.
static bool is_in_markup(const ReplyParser *parser) {
    const ToolCall *call = &parser->call;
    if (parser->call_phase == CALL_OPENED)
        return call->wrapped && !tool_call_has_arguments(call);
    Scanner unread = {.rest = buffer_str(&parser->unread), .is_last = true};
    return parser->call_phase == CALL_BEGUN || call->in_list ||
           (parser->after_call && str_starts_with(unread.rest, STR("<"))) ||
           (parser->rules.tools && scan_opening_tag(call->syntax, &unread));
}

// A call that the token limit cuts off is left open, so that half a file does not look whole.
static void end_reply(ReplyParser *parser, Finish finish) {
    const bool is_cut = finish != FINISH_STOP && !parser->is_thinking;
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
    if (parser->is_thinking)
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
    event->is_reasoning = parser->is_thinking;
    event->reasoning_tokens = reasoning_sure_tokens(&parser->reasoning) - parser->tokens_reported;
    parser->tokens_reported += event->reasoning_tokens;
    if (parser->is_over)
        event->finish = FINISH_STOP;
    event->awaits_tools = event->finish == FINISH_STOP && parser->calls_made > 0 &&
                          parser->call_phase == NO_CALL && !parser->has_open_call;
}

// Gives the bytes up to a place in the reply that have not been taken yet.
static Str take_sorted(ReplyParser *parser, Str *unsorted, size_t end) {
    const Str taken = str_slice(*unsorted, 0, end - parser->sorted_size);
    *unsorted = str_slice(*unsorted, taken.size, unsorted->size);
    parser->sorted_size = end;
    return taken;
}

static void read_bytes(ReplyParser *parser, Str bytes, bool is_last) {
    buffer_append(&parser->unread, reply_text_add(&parser->characters, bytes, false, is_last).text);
    read_unread(parser, false);
}

// Reads all that is known to be reasoning, or a tag around it, or the answer.
static void read_unsorted(ReplyParser *parser) {
    const Reasoning *reasoning = &parser->reasoning;
    const bool is_last = parser->finish != FINISH_NONE;
    const bool is_answering = reasoning->phase == REASONING_OVER;
    Str unsorted = buffer_str(&parser->unsorted);
    if (reasoning->has_opener && parser->sorted_size == 0)
        pass_think_tag(parser, take_sorted(parser, &unsorted, STR(THINK_OPEN).size));
    if (parser->is_thinking)
        read_bytes(parser, take_sorted(parser, &unsorted, reasoning_sure_size(reasoning)),
                   is_answering || is_last);
    if (parser->is_thinking && is_answering) {
        read_to_end(parser);
        pass_think_tag(parser, take_sorted(parser, &unsorted, reasoning->close.end));
    }
    if (is_answering)
        read_bytes(parser, take_sorted(parser, &unsorted, parser->sorted_size + unsorted.size),
                   is_last);
    buffer_drop_front(&parser->unsorted, parser->unsorted.size - unsorted.size);
}

void reply_parser_add(ReplyParser *parser, Str bytes, bool may_stop, Event *event) {
    pieces_clear(&parser->pieces);
    buffer_truncate(&parser->content, 0);
    parser->may_stop = may_stop;
    parser->finish = event->finish;
    parser->stop_string = STR("");

    reasoning_add(&parser->reasoning, bytes,
                  token_role(event->token == parser->think_close, event->is_forced_close));
    if (event->finish != FINISH_NONE)
        reasoning_finish(&parser->reasoning, event->finish != FINISH_STOP);
    buffer_append(&parser->unsorted, bytes);
    read_unsorted(parser);
    if (event->finish != FINISH_NONE)
        end_reply(parser, event->finish);
    fill_event(parser, event);
}
