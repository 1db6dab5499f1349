// Sends a reply's text as reasoning or content, but for the white space around markup.
//
// A call inside the reasoning is a draft. It is held back, and counts as a call only if the reply
// ends with no answer and no other call; otherwise it is released as the reasoning that it was.
#include "engine/text/reply/parser.h"

static void send_reasoning(ReplyParser *parser, Str text) {
    pieces_add(&parser->pieces, parser->params.split_reasoning ? PIECE_REASONING : PIECE_CONTENT,
               text);
}

void parser_send_think_markup(ReplyParser *parser, Str text) {
    if (parser->params.split_reasoning)
        return;
    if (parser->draft_text.size > 0)
        buffer_append(&parser->draft_text, text);
    else
        send_reasoning(parser, text);
}

void parser_send_content(ReplyParser *parser, Str text, bool is_last) {
    if (parser->is_over)
        return;
    const ReleasedText release = reply_text_add(&parser->stops, text, parser->may_stop, is_last);
    pieces_add(&parser->pieces, PIECE_CONTENT, release.text);
    parser->stop_string = release.stop;
    parser->is_over = release.stop.size > 0;
}

void parser_release_drafts(ReplyParser *parser) {
    send_reasoning(parser, buffer_str(&parser->draft_text));
    buffer_truncate(&parser->draft_text, 0);
}

void parser_abandon_drafts(ReplyParser *parser) {
    parser_release_drafts(parser);
    pieces_clear(&parser->drafts);
}

void parser_promote_drafts(ReplyParser *parser) {
    const bool lost_tag = parser->draft_text.size > 0 || parser->is_thinking;
    buffer_truncate(&parser->draft_text, 0);
    if (lost_tag)
        parser_send_think_markup(parser, STR("\n" THINK_CLOSE "\n\n"));
    const Piece *drafts = pieces_view(&parser->drafts);
    for (size_t i = 0; i < parser->drafts.count; i++) {
        if (drafts[i].kind == PIECE_CALL && parser->calls_made++ > 0 && parser->params.single_call)
            break;
        pieces_add(&parser->pieces, drafts[i].kind, drafts[i].text);
    }
}

static void send_words(ReplyParser *parser, Str words) {
    if (parser->is_thinking) {
        parser_release_drafts(parser);
        send_reasoning(parser, buffer_str(&parser->gap));
        send_reasoning(parser, words);
    } else {
        parser_abandon_drafts(parser);
        if (parser->has_content || !parser->after_call)
            parser_send_content(parser, buffer_str(&parser->gap), false);
        parser_send_content(parser, words, false);
        parser->has_content = true;
        parser->after_call = false;
    }
    buffer_truncate(&parser->gap, 0);
}

void parser_send_text(ReplyParser *parser, Str text) {
    quotation_add_text(&parser->quotation, text);
    parser->at_line_start = str_ends_with(text, STR("\n"));
    size_t begin = 0;
    while (parser->after_think_tag && begin < text.size && text.data[begin] == '\n')
        begin++;
    parser_send_think_markup(parser, str_slice(text, 0, begin));
    parser->after_think_tag &= begin == text.size;

    const Str rest = str_rest(text, begin);
    const bool is_lead = !parser->has_content && str_trim(rest).size == 0;
    const bool markup_may_follow =
        parser->params.tools || (parser->is_thinking ? parser->params.split_reasoning
                                                     : parser->drops_think_tags && is_lead);
    const Str words = markup_may_follow ? str_trim(rest) : rest;
    const size_t first = (size_t)(words.data - rest.data);
    buffer_append(&parser->gap, str_slice(rest, 0, first));
    if (words.size > 0)
        send_words(parser, words);
    buffer_append(&parser->gap, str_rest(rest, first + words.size));
}
