#include "tests/text/scripted_reply.h"

#include "engine/base/sizes.h"

enum {
    ORDINARY_TOKEN,
    THINK_CLOSE_TOKEN,
};

static void write_down(Transcript *transcript, const Event *event) {
    static const char marks[] = {[PIECE_REASONING] = 'R',
                                 [PIECE_CONTENT] = 'C',
                                 [PIECE_CALL] = 'F',
                                 [PIECE_ARGUMENTS] = 'A'};
    for (size_t i = 0; i < event->piece_count; i++) {
        const Piece piece = event->pieces[i];
        if (transcript->text.size == 0 || piece.kind != transcript->last_kind)
            buffer_printf(&transcript->text, "{%c}", marks[piece.kind]);
        transcript->last_kind = piece.kind;
        buffer_append(&transcript->text, piece.text);
        if (piece.kind == PIECE_CALL || piece.kind == PIECE_ARGUMENTS)
            buffer_append(&transcript->arguments,
                          piece.kind == PIECE_CALL ? STR("\f") : piece.text);
        else
            buffer_append(piece.kind == PIECE_CONTENT ? &transcript->content
                                                      : &transcript->reasoning,
                          piece.text);
    }
    transcript->reasoning_tokens += event->reasoning_tokens;
    transcript->awaits_tools = event->awaits_tools;
    if (event->finish == FINISH_STOP)
        buffer_append(&transcript->text, event->awaits_tools ? STR("{tools}") : STR("{stop}"));
    else if (event->finish != FINISH_NONE)
        buffer_append(&transcript->text, STR("{cut}"));
}

static Str next_token(Str rest, size_t size, bool has_think_token) {
    const Str tag = STR(THINK_CLOSE);
    size = MIN(size, rest.size);
    const size_t at = str_find(str_slice(rest, 0, MIN(size + tag.size, rest.size)), tag);
    if (has_think_token && at < size)
        size = at == 0 ? tag.size : at;
    return str_slice(rest, 0, size);
}

// A script that has a grammar has followed it all the way, even in a quotation.
static bool allows_all(void *context, Str calls) {
    (void)context, (void)calls;
    return true;
}

Transcript transcribe(const Script *script, Split split) {
    const Request request = {
        .stop = &script->stop, .stop_count = script->stop.size > 0, .chat = &script->params};
    ReplyParser *parser =
        reply_parser_create(&request, script->syntax, script->start, THINK_CLOSE_TOKEN);
    if (script->has_grammar)
        reply_parser_trust_grammar(parser, (CallCheck){.allows = allows_all});
    Transcript transcript = {0};
    Str rest = script->output;
    Event event = {0};
    for (size_t size = split.first, held = 0; event.finish == FINISH_NONE; size = split.size) {
        const Str bytes = next_token(rest, size, split.has_think_token);
        const bool is_tag = split.has_think_token && str_is(bytes, THINK_CLOSE);
        // The token that stops a reply has no text; the one that reaches the limit has.
        const size_t left = rest.size - (script->finish == FINISH_STOP ? 0 : bytes.size);
        event = (Event){.token = is_tag ? THINK_CLOSE_TOKEN : ORDINARY_TOKEN,
                        .finish = left == 0 ? script->finish : FINISH_NONE};
        rest = str_slice(rest, bytes.size, rest.size);
        reply_parser_add(parser, bytes, true, &event);
        write_down(&transcript, &event);
        held = event.piece_count > 0 ? 0 : held + bytes.size;
        transcript.most_held = MAX(transcript.most_held, held);
    }
    reply_parser_free(&parser);
    return transcript;
}

void transcript_free(Transcript *transcript) {
    buffer_free(&transcript->text);
    buffer_free(&transcript->reasoning);
    buffer_free(&transcript->content);
    buffer_free(&transcript->arguments);
}
