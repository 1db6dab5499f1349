#include "engine/text/reply/lookahead.h"

#include "engine/base/sizes.h"

enum {
    // A run of this length may close any fence, so that few lookaheads can pass over one text.
    LONG_RUN = 8
};

void lookahead_begin(Lookahead *lookahead, Quotation quotation, size_t place) {
    *lookahead = (Lookahead){.is_active = true,
                             .begin = place,
                             .end = place,
                             .quotation = quotation,
                             .call = lookahead->call,
                             .has_call = place < lookahead->plain_end,
                             .plain_end = lookahead->plain_end};
    lookahead->call.in_list = false;
    quotation_add(&lookahead->quotation, '<');
}

// Whether the run that the text ends with may be meant as a closer, though it does not stand as one
// should, or belongs to another quotation inside the open one.
static bool may_close(const Lookahead *lookahead, const Quotation *quotation) {
    const DelimiterRun run = quotation->run, opener = quotation->opener;
    if (lookahead->distance != FAR_FROM_CALL)
        return run.length >= (run.mark == '`' ? 1 : MIN_FENCE_LENGTH);
    const size_t least =
        quotation->kind == QUOTE_FENCE ? MIN(opener.length, LONG_RUN) : MIN_FENCE_LENGTH;
    return run.mark == opener.mark && run.length >= least;
}

// The byte that decides is left unread.
static void read_byte(Lookahead *lookahead, Scanner *scanner) {
    const char byte = scanner->rest.data[0];
    if (lookahead->distance == ON_LINE_OF_CALL && byte == '\n')
        lookahead->distance = BELOW_CALL;
    else if (lookahead->distance == BELOW_CALL && !is_one_of(byte, " \t\r\n`~"))
        lookahead->distance = FAR_FROM_CALL;

    Quotation next = lookahead->quotation;
    const QuoteStep step = quotation_add(&next, byte);
    if (lookahead->has_lapsed && lookahead->distance == FAR_FROM_CALL) {
        lookahead->result = LOOKAHEAD_UNCLOSED;
    } else if (step == QUOTE_CLOSED || may_close(lookahead, &next)) {
        lookahead->result = LOOKAHEAD_QUOTED;
    } else {
        lookahead->has_lapsed |= step == QUOTE_LAPSED;
        lookahead->quotation = next;
        scanner->rest = str_rest(scanner->rest, 1);
    }
}

static void read_text(Lookahead *lookahead, Scanner *scanner) {
    const bool is_first = lookahead->end == lookahead->begin;
    lookahead->call_begin = lookahead->end;
    lookahead->in_call = lookahead->end >= lookahead->plain_end &&
                         tool_call_open(&lookahead->call, scanner,
                                        is_first || lookahead->quotation.column == 0, false);
    if (lookahead->in_call || scanner->starved)
        return;
    if (!lookahead->has_call && lookahead->end >= lookahead->plain_end && !is_first)
        lookahead->result = LOOKAHEAD_QUOTED;
    else
        read_byte(lookahead, scanner);
}

// True if the call is not whole, and must be read again as text.
static bool read_call(Lookahead *lookahead, Scanner *scanner) {
    ToolCall *call = &lookahead->call;
    const CallStep step = tool_call_read(call, scanner);
    buffer_truncate(&call->arguments, 0);
    const bool counts = step == CALL_NAMED && (call->tool || call->wrapped);
    lookahead->has_call |= counts;
    if (counts || (step == CALL_GOES_ON && !scanner->is_last))
        return false;
    lookahead->in_call = false;
    if (step != CALL_ENDED || !call->well_formed)
        return true;
    quotation_add_text(&lookahead->quotation, STR("<>"));
    lookahead->distance = ON_LINE_OF_CALL;
    return false;
}

LookaheadResult lookahead_read(Lookahead *lookahead, Str text, bool is_last) {
    for (bool starved = false; lookahead->result == LOOKAHEAD_UNDECIDED && !starved;) {
        Scanner scanner = {.rest = str_rest(text, lookahead->end - lookahead->begin),
                           .is_last = is_last};
        bool goes_back = false;
        if (lookahead->in_call) {
            goes_back = read_call(lookahead, &scanner);
            scanner.starved |= lookahead->in_call && scanner.rest.size == 0 && !is_last;
        } else if (scan_end(&scanner)) {
            const bool closes = quotation_add(&lookahead->quotation, ' ') == QUOTE_CLOSED;
            lookahead->result = closes ? LOOKAHEAD_QUOTED : LOOKAHEAD_UNCLOSED;
        } else if (!scanner.starved) {
            read_text(lookahead, &scanner);
        }
        starved = scanner.starved;
        lookahead->end = lookahead->begin + text.size - scanner.rest.size;
        if (goes_back) {
            lookahead->plain_end = lookahead->end;
            lookahead->end = lookahead->call_begin;
            lookahead->distance = ON_LINE_OF_CALL;
        }
    }
    return lookahead->result;
}
