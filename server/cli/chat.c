// tessera chat
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "engine/base/utf8.h"
#include "server/cli/commands.h"
#include "server/cli/console.h"
#include "server/cli/interrupt.h"

// False at the end of the input. Ctrl-C gives an empty line.
static bool read_line(bool interactive, Buffer *line) {
    interrupt_clear();
    if (interactive)
        fputs("> ", stderr);
    buffer_truncate(line, 0);
    int byte;
    while ((byte = getchar()) != EOF && byte != '\n')
        buffer_append_byte(line, (char)byte);
    if (byte == EOF && interactive)
        fputc('\n', stderr);
    if (byte == EOF && interrupt_pending()) {
        clearerr(stdin);
        buffer_truncate(line, 0);
        return true;
    }
    if (str_ends_with(buffer_str(line), STR("\r")))
        buffer_truncate(line, line->size - 1);
    return byte != EOF || line->size > 0;
}

// A reply that is interrupted stays in the conversation. A turn that fails leaves no trace.
static Status take_turn(Console *console, Str message, Error *error) {
    const size_t before = console->messages.size;
    console_add_message(console, "user", message);
    TokenList prompt = {0};
    Reply reply = {0};
    Status status = console_tokenize(console, &prompt, error);
    if (status == STATUS_OK)
        status = console_reply(console, &prompt, MAX_TOKENS_FILL_CONTEXT, &reply, error);
    if (status == STATUS_OK)
        console_add_message(console, "assistant", buffer_str(&reply.text));
    else
        buffer_truncate(&console->messages, before);
    if (reply.finish == FINISH_LENGTH)
        log_info("the reply reached the token limit");
    buffer_free(&reply.text);
    token_list_free(&prompt);
    return status;
}

Status run_chat(const Options *options, Error *error) {
    Console console;
    TRY(console_open(&console, options, error));
    console.filtered = true; // even a pipe may end at a terminal, through tee
    console.splits_reasoning = true;
    const bool interactive = isatty(STDIN_FILENO);
    if (interactive) {
        interrupt_defer(SIGINT);
        log_info("Ctrl-C stops a reply, /clear starts afresh, and Ctrl-D or /exit leaves");
    }

    Status status = STATUS_OK;
    Buffer line = {0};
    while (status == STATUS_OK && read_line(interactive, &line)) {
        const Str message = utf8_skip_bom(buffer_str(&line));
        if (str_is(message, "/exit"))
            break;
        if (str_is(message, "/clear"))
            console_clear(&console);
        else if (message.size > 0)
            status = take_turn(&console, message, error);
        // A person can go on, with a shorter message or after /clear. A script cannot.
        if (interactive && status != STATUS_OK && status != STATUS_IO) {
            log_error("%s", error->message);
            status = STATUS_OK;
        }
    }
    buffer_free(&line);
    console_close(&console);
    return status;
}
