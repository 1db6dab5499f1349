// tessera generate
#include <signal.h>

#include "engine/base/interrupt.h"
#include "engine/base/log.h"
#include "server/cli/commands.h"
#include "server/cli/console.h"

static void log_speeds(size_t prompt_tokens, const Reply *reply) {
    AUTO(buffer_free) Buffer line = {0};
    console_write_speeds(&line, prompt_tokens, reply);
    log_info("%s%s", line.data, reply->finish == FINISH_LENGTH ? ", up to the token limit" : "");
}

static Status generate(Console *console, Reply *reply, Error *error) {
    AUTO(token_list_free) TokenList prompt = {0};
    const Options *options = console->options;
    int max_tokens = MAX_TOKENS_FILL_CONTEXT;
    if (options->chat) {
        AUTO(image_list_free) ImageList images = {0};
        for (size_t i = 0; i < options->images.count; i++)
            TRY(console_read_image(console, options->images.items[i], &images, error));
        console_add_message(console, MESSAGE_USER, str_from(options->prompt), &images);
        TRY(console_tokenize(console, &prompt, error));
    } else {
        TRY(engine_tokenize(console->engine, str_from(options->prompt), true, &prompt, error));
        if (prompt.count + PLAIN_MAX_TOKENS <= (size_t)engine_info(console->engine)->max_model_len)
            max_tokens = PLAIN_MAX_TOKENS;
    }
    interrupt_defer(SIGINT);
    TRY(console_reply(console, &prompt, max_tokens, reply, error));
    if (reply->tokens > 0)
        log_speeds(prompt.count, reply);
    return STATUS_OK;
}

Status run_generate(const Options *options, Error *error) {
    if (!options->prompt)
        return FAIL(error, STATUS_INVALID, "there is no prompt; give one with --prompt TEXT");
    if (!options->chat && (options->system_prompt || options->chat_template_kwargs))
        return FAIL(error, STATUS_INVALID,
                    "--system-prompt and --chat-template-kwargs apply only to a chat; add --chat");
    Console console;
    TRY(console_open(&console, options, error));
    Reply reply = {0};
    const Status status = generate(&console, &reply, error);
    buffer_free(&reply.text);
    console_close(&console);
    if (interrupt_pending())
        raise(interrupt_pending()); // a second one ends the process, with the signal's status
    return status;
}
