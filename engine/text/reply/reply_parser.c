// Bytes pass through four stages: the bounds of the reasoning, whole characters, the markup of
// calls, and then, for content alone, stop strings.
#include "engine/text/reply/parser.h"

#include <assert.h>
#include <stdio.h>

static void find_marks(ReplyParser *parser, const ToolSyntax *syntax) {
    const char *other = syntax && syntax->other_tags.open ? syntax->other_tags.open : "";
    snprintf(parser->marks, sizeof parser->marks, "<%.1s%.1s%s", syntax ? syntax->tags.open : "",
             other, syntax && syntax->body != BODY_XML ? "[{" : "");
}

Reasoning reply_reasoning_at(const Request *request, ReplyStart start, bool has_grammar) {
    const ChatParams *params = request->chat;
    const bool is_demanded = params->must_call || request->form.kind != ANSWER_FREE;
    const bool may_begin = start == START_EITHER || (start == START_ANSWER && !is_demanded);
    return (Reasoning){.phase = start == START_THINKING ? REASONING_GOES_ON
                                : may_begin             ? REASONING_MAY_BEGIN
                                                        : REASONING_OVER,
                       .has_budget = params->has_thinking_budget,
                       .budget = params->thinking_budget,
                       .must_answer = has_grammar || params->must_call};
}

ReplyParser *reply_parser_create(const Request *request, const ToolSyntax *syntax, ReplyStart start,
                                 Token think_close) {
    assert(syntax || !request->chat->tools);
    ReplyParser *parser = mem_alloc(1, sizeof *parser);
    *parser = (ReplyParser){
        .params = *request->chat,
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
           (parser->params.tools && tool_syntax_has_tag(parser->call.syntax, spelling));
}

// Tokens

// A call that the token limit cuts off is left open, so that half a file does not look whole.
static void end_reply(ReplyParser *parser, Finish finish) {
    const bool is_cut = finish != FINISH_STOP && !parser->is_thinking;
    if (is_cut && parser_is_in_markup(parser)) {
        parser->after_call = true;
    } else {
        if (is_cut && parser->call_phase == CALL_OPENED)
            parser_release_call(parser);
        parser_read_to_end(parser);
    }
    if (parser->is_over)
        return;

    if (finish == FINISH_STOP && parser->drafts.count > 0) {
        parser_promote_drafts(parser);
        return;
    }
    parser_release_drafts(parser);
    const Str gap = parser->after_call ? STR("") : buffer_str(&parser->gap);
    if (parser->is_thinking)
        parser_send_think_markup(parser, gap);
    else
        parser_send_content(parser, gap, true);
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
    *unsorted = str_rest(*unsorted, taken.size);
    parser->sorted_size = end;
    return taken;
}

static void read_bytes(ReplyParser *parser, Str bytes, bool is_last) {
    buffer_append(&parser->unread, reply_text_add(&parser->characters, bytes, false, is_last).text);
    parser_read_unread(parser, false);
}

// Reads all that is known to be reasoning, or a tag around it, or the answer.
static void read_unsorted(ReplyParser *parser) {
    const Reasoning *reasoning = &parser->reasoning;
    const bool is_last = parser->finish != FINISH_NONE;
    const bool is_answering = reasoning->phase == REASONING_OVER;
    Str unsorted = buffer_str(&parser->unsorted);
    if (reasoning->has_opener && parser->sorted_size == 0)
        parser_pass_think_tag(parser, take_sorted(parser, &unsorted, STR(THINK_OPEN).size));
    if (parser->is_thinking)
        read_bytes(parser, take_sorted(parser, &unsorted, reasoning_sure_size(reasoning)),
                   is_answering || is_last);
    if (parser->is_thinking && is_answering) {
        parser_read_to_end(parser);
        parser_pass_think_tag(parser, take_sorted(parser, &unsorted, reasoning->close.end));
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
