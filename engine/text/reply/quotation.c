#include "engine/text/reply/quotation.h"

#include <ctype.h>

enum {
    TAB_COLUMNS = 4,
    CODE_INDENT = 4,
    MAX_CLOSER_INDENT = 3, // beyond its opener
};

static void open_with(Quotation *quotation, DelimiterRun run, bool is_fence) {
    quotation->kind = is_fence ? QUOTE_FENCE : QUOTE_SPAN;
    quotation->opener = run;
    quotation->inner_fences = 0;
    quotation->has_opener = quotation->has_info = true;
}

static bool closes_fence(DelimiterRun run, DelimiterRun opener) {
    const bool is_aligned = run.begins_line && run.depth == opener.depth &&
                            run.column <= opener.column + MAX_CLOSER_INDENT;
    return run.mark == opener.mark && run.length >= opener.length &&
           (is_aligned || (!run.begins_line && is_one_of(run.before, ">}]")));
}

// A run that stands as only an opener would shows that the earlier one was alone.
static QuoteStep end_span(Quotation *quotation, DelimiterRun run, char next) {
    const bool is_opener = is_space(run.before) && (next == '<' || isalnum((uint8_t)next));
    quotation->kind = QUOTE_NONE;
    if (is_opener || next == '<')
        open_with(quotation, run, false);
    return is_opener ? QUOTE_LAPSED : QUOTE_CLOSED;
}

static QuoteStep end_run(Quotation *quotation, char next) {
    const DelimiterRun run = quotation->run, opener = quotation->opener;
    quotation->run.length = 0;
    if (quotation->kind == QUOTE_FENCE && quotation->has_opener && opener.mark == '`' &&
        run.mark == '`')
        quotation->kind = QUOTE_SPAN; // an info string holds no backtick
    if (quotation->kind == QUOTE_FENCE) {
        quotation->has_closer = closes_fence(run, opener);
        quotation->inner_fences +=
            quotation->has_closer && run.begins_line && isalpha((uint8_t)next);
        return QUOTE_GOES_ON;
    }
    const bool in_span = quotation->kind == QUOTE_SPAN;
    const bool matches = in_span && run.mark == '`' && run.length == opener.length;
    if (run.begins_line && run.length >= MIN_FENCE_LENGTH) {
        open_with(quotation, run, true);
        return matches ? QUOTE_CLOSED : in_span ? QUOTE_LAPSED : QUOTE_GOES_ON;
    }
    if (matches)
        return end_span(quotation, run, next);
    if (!in_span && run.mark == '`')
        open_with(quotation, run, false);
    return QUOTE_GOES_ON;
}

static QuoteStep end_line(Quotation *quotation) {
    const bool in_span = quotation->kind == QUOTE_SPAN;
    const bool is_blank = !quotation->has_text && !quotation->has_bullet;
    const bool closes_inner = quotation->has_closer && quotation->inner_fences > 0;
    const QuoteStep step = quotation->has_closer && !closes_inner ? QUOTE_CLOSED
                           : in_span && is_blank                  ? QUOTE_LAPSED
                                                                  : QUOTE_GOES_ON;
    if (in_span && quotation->opener.length >= MIN_FENCE_LENGTH && quotation->has_info &&
        isalnum((uint8_t)quotation->last_byte))
        quotation->kind = QUOTE_FENCE;
    *quotation = (Quotation){.kind = step == QUOTE_GOES_ON ? quotation->kind : QUOTE_NONE,
                             .opener = quotation->opener,
                             .inner_fences = quotation->inner_fences - closes_inner,
                             .may_be_code = is_blank || quotation->may_be_code,
                             .last_byte = '\n'};
    return step;
}

static void extend_line(Quotation *quotation, char byte) {
    if (byte == '`' || byte == '~') {
        if (quotation->run.length == 0)
            quotation->run = (DelimiterRun){.mark = byte,
                                            .before = quotation->last_byte,
                                            .column = quotation->column,
                                            .depth = quotation->depth,
                                            .begins_line = !quotation->has_text};
        quotation->run.length++;
    }
    quotation->begins_with_tag |= byte == '<' && !quotation->has_text;
    if (byte == '>' && !quotation->has_text)
        quotation->depth++;
    else if (quotation->kind != QUOTE_FENCE && is_one_of(byte, "-+*.)0123456789"))
        quotation->has_bullet = true;
    else
        quotation->has_text |= !is_space(byte);
    quotation->may_be_code &= is_space(byte) || quotation->column >= CODE_INDENT;
    quotation->has_info &= isalnum((uint8_t)byte) != 0;
    quotation->has_closer &= is_space(byte);
    quotation->column += byte == '\t' ? TAB_COLUMNS : 1;
    quotation->last_byte = byte;
}

QuoteStep quotation_add(Quotation *quotation, char byte) {
    const bool ends_run = quotation->run.length > 0 && byte != quotation->run.mark;
    const QuoteStep step = ends_run ? end_run(quotation, byte) : QUOTE_GOES_ON;
    if (byte != '\n') {
        extend_line(quotation, byte);
        return step;
    }
    const QuoteStep line_step = end_line(quotation);
    return step != QUOTE_GOES_ON ? step : line_step;
}

void quotation_add_text(Quotation *quotation, Str text) {
    for (size_t at = 0; at < text.size; at++)
        quotation_add(quotation, text.data[at]);
}

bool quotation_is_open(const Quotation *quotation) {
    Quotation at_tag = *quotation;
    quotation_add(&at_tag, '<');
    return at_tag.kind != QUOTE_NONE;
}

bool quotation_is_indented(const Quotation *quotation) {
    return quotation->may_be_code && quotation->column >= CODE_INDENT &&
           (!quotation->has_text || quotation->begins_with_tag);
}
