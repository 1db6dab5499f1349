#include "engine/text/reply/reasoning.h"

// Whether the byte completes the tag, in which only the first is a '<'.
static bool match(size_t *matched, Str tag, char byte) {
    *matched = byte == tag.data[*matched] ? *matched + 1 : byte == '<';
    const bool is_whole = *matched == tag.size;
    *matched = is_whole ? 0 : *matched;
    return is_whole;
}

static void end_at(Reasoning *reasoning, ThinkTag tag) {
    reasoning->phase = REASONING_OVER;
    reasoning->close = tag;
}

static void follow_quotation(Reasoning *reasoning, char byte) {
    ThinkTag *doubt = &reasoning->doubt;
    // A think block has blank lines, even in a span.
    const bool spans_block =
        reasoning->quotation.kind == QUOTE_SPAN && (reasoning->quotes_opener || doubt->is_paired);
    const QuoteStep step =
        quotation_add(&reasoning->quotation, (char)(spans_block && byte == '\n' ? ' ' : byte));
    if (step == QUOTE_GOES_ON)
        return;
    reasoning->quotes_opener = false;
    if (doubt->has_blank_line)
        doubt->has_closer = true;
    else if (doubt->exists && step == QUOTE_LAPSED && !reasoning->must_answer)
        end_at(reasoning, *doubt);
    else
        *doubt = (ThinkTag){0};
}

// Of the tag that the bytes so far end with.
static void note_tag(Reasoning *reasoning, size_t size) {
    reasoning->last = (ThinkTag){.exists = true,
                                 .begin = reasoning->size - size,
                                 .end = reasoning->size,
                                 .tokens = reasoning->tokens,
                                 .in_fence = reasoning->quotation.kind == QUOTE_FENCE,
                                 .is_paired = reasoning->quotes_opener};
    reasoning->quotes_opener = false;
}

// `rest` is what the token has after the blank line.
static void take_blank_line(Reasoning *reasoning, Str rest) {
    ThinkTag tag = reasoning->last;
    if (tag.is_paired || (reasoning->must_answer && !is_line_breaks(rest)))
        return;
    tag.has_blank_line = true;
    if (tag.in_fence && !reasoning->must_answer)
        reasoning->doubt = tag;
    else
        end_at(reasoning, tag);
}

static void add_byte(Reasoning *reasoning, char byte, Str rest) {
    reasoning->size++;
    const bool is_blank_line = byte == '\n' && reasoning->size == reasoning->last.end + 2;
    if (reasoning->last.exists && is_blank_line)
        take_blank_line(reasoning, rest);
    reasoning->last.exists &= byte == '\n' && !is_blank_line;
    if (reasoning->phase == REASONING_OVER)
        return;
    follow_quotation(reasoning, byte);
    if (match(&reasoning->open_matched, STR(THINK_OPEN), byte))
        reasoning->quotes_opener = reasoning->quotation.kind != QUOTE_NONE;
    if (match(&reasoning->close_matched, STR(THINK_CLOSE), byte))
        note_tag(reasoning, STR(THINK_CLOSE).size);
}

static void add_close_token(Reasoning *reasoning, size_t size, bool is_forced) {
    if (!is_forced) {
        follow_quotation(reasoning, '<');
        follow_quotation(reasoning, '>');
    }
    if (reasoning->phase == REASONING_OVER)
        return;
    reasoning->size += size;
    reasoning->open_matched = reasoning->close_matched = 0;
    note_tag(reasoning, size);
    if (is_forced || reasoning->quotation.kind == QUOTE_NONE)
        end_at(reasoning, reasoning->last);
    else if (!reasoning->doubt.has_blank_line)
        reasoning->doubt = reasoning->last;
}

// Gives the bytes that follow the <think>.
static Str add_opener(Reasoning *reasoning, Str bytes) {
    if (reasoning->must_answer && !str_is(bytes, THINK_OPEN))
        reasoning->phase = REASONING_OVER;
    size_t at = 0;
    for (; at < bytes.size && reasoning->phase == REASONING_MAY_BEGIN; at++) {
        if (bytes.data[at] != THINK_OPEN[reasoning->size++])
            reasoning->phase = REASONING_OVER;
        else if (reasoning->size == STR(THINK_OPEN).size)
            reasoning->phase = REASONING_GOES_ON;
    }
    reasoning->has_opener = reasoning->phase == REASONING_GOES_ON;
    return str_rest(bytes, at);
}

// For when a doubt must be settled early.
static bool is_likely_real(ThinkTag doubt) {
    return doubt.has_blank_line && !doubt.has_closer;
}

void reasoning_add(Reasoning *reasoning, Str bytes, TokenRole role) {
    const bool had_begun = reasoning->phase == REASONING_GOES_ON;
    if (reasoning->phase == REASONING_MAY_BEGIN)
        bytes = add_opener(reasoning, bytes);
    if (had_begun && role != TOKEN_ORDINARY)
        add_close_token(reasoning, bytes.size, role == TOKEN_FORCED_CLOSE);
    else
        for (size_t at = 0; at < bytes.size && reasoning->phase == REASONING_GOES_ON; at++)
            add_byte(reasoning, bytes.data[at], str_rest(bytes, at + 1));
    reasoning->tokens += had_begun;
    if (reasoning->phase == REASONING_GOES_ON && reasoning_is_spent(reasoning) &&
        is_likely_real(reasoning->doubt))
        end_at(reasoning, reasoning->doubt);
}

void reasoning_finish(Reasoning *reasoning, bool is_cut) {
    if (reasoning->phase == REASONING_MAY_BEGIN)
        reasoning->phase = REASONING_OVER;
    if (reasoning->phase == REASONING_GOES_ON && reasoning->quotation.last_byte != '\n')
        follow_quotation(reasoning, '\n'); // which a closer may lack
    if (reasoning->phase == REASONING_OVER)
        return;
    const ThinkTag doubt = reasoning->doubt, last = reasoning->last;
    if (doubt.exists && (!is_cut || is_likely_real(doubt)))
        end_at(reasoning, doubt);
    else if (last.exists && (!is_cut || reasoning->quotation.kind == QUOTE_NONE))
        end_at(reasoning, last);
    reasoning->doubt = reasoning->last = (ThinkTag){0};
    reasoning->close_matched = 0;
}

// The first tag that ends the reasoning or may yet, or else a place where one may begin.
static ThinkTag first_possible_end(const Reasoning *reasoning) {
    if (reasoning->phase != REASONING_GOES_ON)
        return reasoning->close;
    if (reasoning->doubt.exists || reasoning->last.exists)
        return reasoning->doubt.exists ? reasoning->doubt : reasoning->last;
    return (ThinkTag){.begin = reasoning->size - reasoning->close_matched,
                      .tokens = reasoning->tokens};
}

size_t reasoning_sure_size(const Reasoning *reasoning) {
    return first_possible_end(reasoning).begin;
}

int reasoning_sure_tokens(const Reasoning *reasoning) {
    return first_possible_end(reasoning).tokens;
}
