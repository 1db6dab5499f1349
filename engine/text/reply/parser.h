// The inside of a ReplyParser, for the files of its stages.
#pragma once

#include "engine/text/reply/lookahead.h"
#include "engine/text/reply/pieces.h"
#include "engine/text/reply/reply_parser.h"
#include "engine/text/reply/reply_text.h"

typedef enum {
    NO_CALL,
    CALL_OPENED, // and nothing of it has been sent
    CALL_BEGUN,
} CallPhase;

struct ReplyParser {
    ChatParams params;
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
    bool is_prose;   // to the grammar, which has seen a tag that was dropped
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

// markup.c

void parser_pass_think_tag(ReplyParser *parser, Str tag);

// What has been sent of a call cannot be taken back, so it stays open. The text is not read again.
void parser_release_call(ReplyParser *parser);

void parser_read_unread(ReplyParser *parser, bool is_last);

// Reads all that is left of the reasoning or of the answer.
void parser_read_to_end(ReplyParser *parser);

// Whether what is held back is a call's markup, and holds nothing else.
bool parser_is_in_markup(const ReplyParser *parser);

// sending.c

// The tags around reasoning, and their white space, show only if it is not split off.
void parser_send_think_markup(ReplyParser *parser, Str text);

// With `is_last`, what might have begun a stop string is let go.
void parser_send_content(ReplyParser *parser, Str text, bool is_last);

void parser_release_drafts(ReplyParser *parser);
void parser_abandon_drafts(ReplyParser *parser);
void parser_promote_drafts(ReplyParser *parser);

// Text that is no markup.
void parser_send_text(ReplyParser *parser, Str text);
