// Reads the reasoning or the answer into text, calls and stray tags.
//
// A call that proves to be malformed is released as text. From a call in an open quotation on, all
// is held back until it is known whether that is ever closed.
#include "engine/text/reply/parser.h"

void parser_pass_think_tag(ReplyParser *parser, Str tag) {
    parser_send_think_markup(parser, buffer_str(&parser->gap));
    buffer_truncate(&parser->gap, 0);
    parser_send_think_markup(parser, tag);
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
        parser_abandon_drafts(parser);
        parser_send_content(parser, STR(""), true);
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
            parser_abandon_drafts(parser);
        return;
    }
    parser->calls_made++;
    parser->has_open_call |= !is_whole;
    parser->after_call = true;
    parser->is_over |= is_whole && parser->params.single_call;
}

void parser_release_call(ReplyParser *parser) {
    const bool is_draft = parser->call_phase == CALL_BEGUN && parser->is_thinking;
    if (parser->call_phase == CALL_BEGUN)
        end_call(parser, false);
    parser->call_phase = NO_CALL;
    if (!is_draft)
        parser_send_text(parser, buffer_str(&parser->call_text));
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
        parser_release_call(parser);
    return step != CALL_GOES_ON;
}

static bool may_call(const ReplyParser *parser) {
    const bool is_barred = parser->is_thinking
                               ? parser->has_grammar
                               : (parser->has_form && parser->has_content) ||
                                     (parser->params.single_call && parser->calls_made > 0);
    return parser->params.tools && !is_barred;
}

// Closing tags belong to a call that is content: one that broke, or that the prompt may have begun.
static bool keeps_closing_tags(const ReplyParser *parser) {
    return parser->has_open_call || (parser->params.continues_message && parser->calls_made == 0);
}

// Where the answer has a form, JSON without a tag is that answer.
static bool scan_call(ReplyParser *parser, Scanner *scanner) {
    const bool in_answer = !parser->is_thinking;
    if (keeps_closing_tags(parser) && str_starts_with(scanner->rest, STR("</")))
        return false;
    return may_call(parser) &&
           tool_call_open(&parser->call, scanner, in_answer && parser->at_line_start,
                          in_answer && !parser->has_content && !parser->has_form &&
                              !parser->is_prose);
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
    if (keeps_closing_tags(parser))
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

static void drop_stray_tag(ReplyParser *parser, Str tag, bool ends_think_block) {
    quotation_add_text(&parser->quotation, tag);
    if (parser->is_thinking) {
        buffer_append(&parser->draft_text, buffer_str(&parser->gap));
        buffer_append(&parser->draft_text, tag);
    }
    buffer_truncate(&parser->gap, 0);
    parser->after_think_tag = ends_think_block;
    parser->is_prose = parser->has_grammar;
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
        parser_send_text(parser, scan_text(scanner, parser->marks));
    }
}

// A grammar leaves quotations free, so calls that turn out not to be in one have yet to pass it.
// Those that do not are read as the grammar has read them. A quotation that is cut off stays one.
static void follow_lookahead(ReplyParser *parser, Scanner *scanner) {
    Lookahead *lookahead = &parser->lookahead;
    const Str held = scanner->rest;
    const bool is_last = scanner->is_last || parser->finish == FINISH_STOP;
    const LookaheadResult result = lookahead_read(lookahead, held, is_last);
    const bool waits = result == LOOKAHEAD_UNDECIDED ||
                       (result == LOOKAHEAD_UNCLOSED && parser->has_grammar && !is_last);
    scanner->starved = waits && (parser->finish == FINISH_NONE || parser->is_thinking);
    if (scanner->starved)
        return;
    lookahead->is_active = false;
    if (waits || result == LOOKAHEAD_QUOTED) {
        const size_t size = waits ? held.size : lookahead->end - lookahead->begin;
        parser_send_text(parser, str_slice(held, 0, size));
        scanner->rest = str_rest(held, size);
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
        parser_send_text(parser, scan_text(scanner, parser->marks));
}

void parser_read_unread(ReplyParser *parser, bool is_last) {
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
        else if (quotation_is_indented(&parser->quotation))
            parser_send_text(parser, scan_text(&scanner, parser->marks));
        else
            read_text(parser, &scanner);
    }
    parser->read_size += parser->unread.size - scanner.rest.size;
    buffer_drop_front(&parser->unread, parser->unread.size - scanner.rest.size);
}

void parser_read_to_end(ReplyParser *parser) {
    parser_read_unread(parser, true);
    if (parser->is_thinking && parser->call_phase != NO_CALL)
        parser_release_call(parser);
}

bool parser_is_in_markup(const ReplyParser *parser) {
    const ToolCall *call = &parser->call;
    if (parser->call_phase == CALL_OPENED)
        return call->wrapped && !tool_call_has_arguments(call);
    Scanner unread = {.rest = buffer_str(&parser->unread), .is_last = true};
    return parser->call_phase == CALL_BEGUN || call->in_list ||
           (parser->after_call && str_starts_with(unread.rest, STR("<"))) ||
           (parser->params.tools && scan_opening_tag(call->syntax, &unread));
}
