// tessera chat: reads messages and commands.
#include <histedit.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/interrupt.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/path.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "server/cli/commands.h"
#include "server/cli/dialogue.h"
#include "server/cli/line_editor.h"

typedef struct {
    const char *name, *operand, *help;
    Status (*run)(Dialogue *dialogue, const char *operand, Error *error); // NULL leaves
} ChatCommand;

// A path as it is, or as a shell would take it: terminals quote one that is dropped on them.
static char *find_image(const char *typed) {
    if (strstr(typed, "://") || file_exists(typed))
        return mem_format("%s", typed);
    Tokenizer *shell = tok_init(NULL);
    int count;
    const char **words;
    const bool is_one_word = tok_str(shell, typed, &count, &words) == 0 && count == 1;
    char *path = path_expand(is_one_word ? words[0] : typed);
    tok_end(shell);
    return path;
}

static Status add_image(Dialogue *dialogue, const char *operand, Error *error) {
    if (!*operand)
        return FAIL(error, STATUS_INVALID, "no image was named; type /image and a file or a URL");
    AUTO(image_list_free) ImageList image = {0};
    AUTO_FREE char *name = find_image(operand);
    TRY(console_read_image(&dialogue->console, name, &image, error));
    image_list_add(&dialogue->next.images, image.items[0]);
    log_info("an image of %zu tokens goes with your next message", image.tokens);
    return STATUS_OK;
}

static Status set_system(Dialogue *dialogue, const char *operand, Error *error) {
    (void)error;
    if (*operand) {
        free(dialogue->system);
        dialogue->system = strcmp(operand, "none") == 0 ? NULL : mem_format("%s", operand);
    }
    if (dialogue->system)
        log_info("the system prompt is: %s", dialogue->system);
    else
        log_info("there is no system prompt");
    return STATUS_OK;
}

static Status set_thinking(Dialogue *dialogue, const char *operand, Error *error) {
    const int thinks = *operand ? str_truth(str_from(operand)) : 1;
    if (!engine_info(dialogue->console.engine)->splits_reasoning)
        return FAIL(error, STATUS_INVALID, "this model does not think; /think has nothing to set");
    if (thinks < 0)
        return FAIL(error, STATUS_INVALID, "/think does not take '%.40s'; type on or off", operand);
    json_add(dialogue->console.template_kwargs, "enable_thinking", json_new_bool(thinks));
    log_info("thinking is %s", thinks ? "on" : "off");
    return STATUS_OK;
}

static Status retry(Dialogue *dialogue, const char *operand, Error *error) {
    (void)operand;
    if (dialogue->next.question.size > 0)
        return dialogue_ask(dialogue, error);
    if (dialogue->count == 0)
        return FAIL(error, STATUS_INVALID, "there is nothing to retry; send a message first");
    return dialogue_ask_again(dialogue, error);
}

static Status undo(Dialogue *dialogue, const char *operand, Error *error) {
    (void)operand;
    if (dialogue->next.question.size > 0 || dialogue->next.images.count > 0) {
        turn_free(&dialogue->next);
        log_info("what was waiting to be sent is forgotten");
    } else if (dialogue->count > 0) {
        dialogue_drop_turns(dialogue, dialogue->count - 1, dialogue->count);
        log_info("the last message and its reply are forgotten");
    } else {
        return FAIL(error, STATUS_INVALID, "there is nothing to undo; send a message first");
    }
    return STATUS_OK;
}

static Status trim(Dialogue *dialogue, const char *operand, Error *error) {
    (void)operand;
    const size_t count = dialogue->count, is_waiting = dialogue->next.question.size > 0;
    const size_t dropped = (count + is_waiting) / 2; // the newest message stays
    if (dropped == 0)
        return FAIL(error, STATUS_INVALID, "there is no older turn; /clear starts afresh");
    dialogue_drop_turns(dialogue, 0, dropped);
    log_info("the first %zu of %zu turns are forgotten", dropped, count);
    return STATUS_OK;
}

static Status clear(Dialogue *dialogue, const char *operand, Error *error) {
    (void)operand, (void)error;
    dialogue_drop_turns(dialogue, 0, dialogue->count);
    turn_free(&dialogue->next);
    return STATUS_OK;
}

static Status print_help(Dialogue *dialogue, const char *operand, Error *error);

static const ChatCommand chat_commands[] = {
    {"/image", "PATH", "show a file or a URL with the next message", add_image},
    {"/system", "[TEXT|none]", "show, set or remove the system prompt", set_system},
    {"/think", "[on|off]", "let the model think first, or not", set_thinking},
    {"/retry", "", "ask the last message again", retry},
    {"/undo", "", "forget the last message and its reply", undo},
    {"/trim", "", "forget the older half of the chat", trim},
    {"/clear", "", "forget all but the system prompt", clear},
    {"/help", "", "print this text", print_help},
    {"/exit", "", "leave, as /quit, /bye and Ctrl-D do", NULL},
    {"/quit", "", NULL, NULL},
    {"/bye", "", NULL, NULL},
};

static Status print_help(Dialogue *dialogue, const char *operand, Error *error) {
    (void)dialogue, (void)operand, (void)error;
    for (const ChatCommand *command = chat_commands; command->help; command++)
        fprintf(stderr, "  %-7s %-11s  %s\n", command->name, command->operand, command->help);
    fputs("Enter sends, and Alt-Enter starts a line. A paste is one message. Up and Ctrl-R find\n"
          "earlier ones. Ctrl-C stops a reply. A space before /word sends it as a message.\n",
          stderr);
    return STATUS_OK;
}

// The /word that starts a line, or nothing. A path, a comment or /no_think is a message.
static Str command_name(const char *line) {
    const size_t letters = line[0] == '/' ? strspn(line + 1, "abcdefghijklmnopqrstuvwxyz") : 0;
    const bool is_word = letters > 0 && (!line[1 + letters] || is_space(line[1 + letters]));
    return (Str){line, is_word ? 1 + letters : 0};
}

static Status obey(Dialogue *dialogue, Str name, Str line, bool *leaves, Error *error) {
    const ChatCommand *command = chat_commands, *end = command + COUNT_OF(chat_commands);
    while (command < end && !str_is(name, command->name))
        command++;
    const Str operand = str_trim(str_rest(line, name.size));
    if (command == end || (operand.size > 0 && !*command->operand))
        return FAIL(error, STATUS_INVALID,
                    "%.40s is no command; /help lists them, and a space before it sends it as a "
                    "message",
                    line.data);
    *leaves = !command->run;
    AUTO_FREE char *text = mem_format("%.*s", STR_ARG(operand));
    return *leaves ? STATUS_OK : command->run(dialogue, text, error);
}

// A script has only two commands, so that its other lines reach the model whatever they say.
static Status take_line(Dialogue *dialogue, Str line, bool interactive, bool *leaves,
                        Error *error) {
    const Str name = command_name(line.data);
    if (interactive ? name.size > 0 : STR_IS_ANY(line, "/clear", "/exit"))
        return obey(dialogue, name, line, leaves, error);
    if (line.size == 0)
        return STATUS_OK;
    buffer_truncate(&dialogue->next.question, 0);
    buffer_append(&dialogue->next.question, line);
    return dialogue_ask(dialogue, error);
}

static bool read_plain_line(bool interactive, Buffer *line) {
    if (interactive)
        fputs("> ", stderr);
    int byte;
    while ((byte = getchar()) != EOF && byte != '\n')
        buffer_append_byte(line, (char)byte);
    if (str_ends_with(buffer_str(line), STR("\r")))
        buffer_truncate(line, line->size - 1);
    return byte != EOF || (line->size > 0 && !interrupt_pending());
}

// False at the end of the input. Ctrl-C gives an empty line.
static bool read_line(LineEditor *editor, bool interactive, Buffer *line) {
    interrupt_clear();
    buffer_truncate(line, 0);
    if (editor ? line_editor_read(editor, line) : read_plain_line(interactive, line))
        return true;
    if (interactive)
        fputc('\n', stderr);
    clearerr(stdin);
    buffer_truncate(line, 0);
    return interrupt_pending();
}

static Status converse(Dialogue *dialogue, LineEditor *editor, bool interactive, Error *error) {
    if (interactive) {
        interrupt_defer(SIGINT);
        log_info("/help lists the commands, Ctrl-C stops a reply, and Ctrl-D leaves");
    }
    Status status = STATUS_OK;
    AUTO(buffer_free) Buffer line = {0};
    bool leaves = false;
    while (status == STATUS_OK && !leaves && read_line(editor, interactive, &line)) {
        status = take_line(dialogue, utf8_skip_bom(buffer_str(&line)), interactive, &leaves, error);
        // A person can go on, unless replies cannot be printed. A script cannot.
        if (interactive && status != STATUS_OK && !(status == STATUS_IO && ferror(stdout))) {
            log_error("%s", error->message);
            status = STATUS_OK;
        }
    }
    return status;
}

Status run_chat(const Options *options, Error *error) {
    const bool interactive = isatty(STDIN_FILENO);
    AUTO(line_editor_close) LineEditor *editor = NULL;
    if (interactive && isatty(STDERR_FILENO))
        editor = line_editor_open(options->history);
    Dialogue dialogue = {.suggests_commands = interactive};
    TRY(console_open(&dialogue.console, options, error));
    dialogue.console.filtered = true; // even a pipe may end at a terminal, through tee
    dialogue.console.splits_reasoning = true;
    if (options->system_prompt)
        dialogue.system = mem_format("%s", options->system_prompt);
    const Status status = converse(&dialogue, editor, interactive, error);
    dialogue_close(&dialogue);
    return status;
}
