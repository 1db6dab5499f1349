#include "server/cli/line_editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/interrupt.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/utf8.h"

// In bracketed paste mode, which libedit lacks, the terminal puts marks around what is pasted. The
// mode stays on during a reply, so that a paste which comes early is one message too.
#define PASTE_MODE_ON "\033[?2004h"
#define PASTE_MODE_OFF "\033[?2004l"
#define PASTE_BEGIN "\033[200~"
#define PASTE_END L"\033[201~"

enum {
    MAX_ENTRIES = 1000,
    MAX_STORED_BYTES = 16 << 10, // of one entry, since each message rewrites the file
};

struct LineEditor {
    EditLine *line;
    History *history;
    char *history_path; // NULL if none is kept
};

// For signal handlers.
static struct termios first_modes;
static volatile sig_atomic_t needs_redrawing;

static void restore_terminal(void) {
    tcsetattr(STDIN_FILENO, TCSANOW, &first_modes);
    (void)!write(STDERR_FILENO, PASTE_MODE_OFF, sizeof PASTE_MODE_OFF - 1);
}

static void note_redrawing(int signal) {
    (void)signal;
    needs_redrawing = true;
}

// After a change of the window's size, or after a shell has had the terminal.
static void redraw(EditLine *line) {
    needs_redrawing = false;
    el_set(line, EL_PREP_TERM, 0);
    el_set(line, EL_PREP_TERM, 1);
    el_resize(line);
    fputs(PASTE_MODE_ON "\r", stderr);
    el_set(line, EL_REFRESH);
}

// Signals are let in only while it waits, so that none slips between the check and the wait.
static bool wait_for_input(EditLine *line) {
    sigset_t all, usual;
    sigfillset(&all);
    for (;;) {
        pthread_sigmask(SIG_BLOCK, &all, &usual);
        const bool is_quiet = !interrupt_pending() && !needs_redrawing;
        struct pollfd input = {STDIN_FILENO, POLLIN, 0};
        const bool is_ready = is_quiet && (ppoll(&input, 1, NULL, &usual) > 0 || errno != EINTR);
        pthread_sigmask(SIG_SETMASK, &usual, NULL);
        if (is_ready || interrupt_pending())
            return is_ready;
        if (needs_redrawing)
            redraw(line);
    }
}

// In place of libedit's own reader, whose handlers send each signal on to the process group.
static int read_character(EditLine *line, wchar_t *character) {
    char bytes[4];
    int32_t code = UTF8_INCOMPLETE;
    for (size_t count = 0; code == UTF8_INCOMPLETE; count++) {
        if (!wait_for_input(line) || read(STDIN_FILENO, &bytes[count], 1) != 1)
            return -1;
        code = utf8_next((Str){bytes, count + 1}, &(size_t){0});
    }
    *character = code == UTF8_INVALID ? UTF8_REPLACEMENT : code;
    return 1;
}

// Lines end with CR, LF or both, and the terminal's driver may have swapped the two.
static void unify_line_ends(wchar_t *text) {
    wchar_t *out = text;
    for (; *text; text++) {
        const bool ends_line = *text == L'\r' || *text == L'\n';
        const wchar_t partner = *text == L'\r' ? L'\n' : L'\r';
        *out++ = ends_line ? L'\n' : *text;
        text += ends_line && text[1] == partner;
    }
    *out = L'\0';
}

static unsigned char paste(EditLine *line, int key) {
    (void)key;
    const size_t mark = wcslen(PASTE_END);
    wchar_t *text = NULL, character;
    size_t count = 0, capacity = 0;
    bool has_ended = false;
    while (!has_ended && read_character(line, &character) == 1) {
        ARRAY_PUSH(text, count, capacity, character ? character : UTF8_REPLACEMENT);
        has_ended = count >= mark && wmemcmp(text + count - mark, PASTE_END, mark) == 0;
    }
    if (has_ended) {
        text[count - mark] = L'\0';
        unify_line_ends(text);
        el_winsertstr(line, text);
    }
    free(text);
    return has_ended ? CC_REFRESH : CC_EOF;
}

static unsigned char break_line(EditLine *line, int key) {
    (void)key;
    el_insertstr(line, "\n");
    return CC_REFRESH;
}

static unsigned char complete(EditLine *line, int key) {
    const LineInfo *typed = el_line(line);
    if (str_starts_with((Str){typed->buffer, (size_t)(typed->cursor - typed->buffer)},
                        STR("/image ")))
        return _el_fn_complete(line, key);
    el_insertstr(line, "\t");
    return CC_REFRESH;
}

static char *prompt(EditLine *line) {
    (void)line;
    return "> ";
}

static void bind_keys(EditLine *line) {
    el_set(line, EL_ADDFN, "paste", "Take a bracketed paste", paste);
    el_set(line, EL_ADDFN, "break-line", "Start a new line of the message", break_line);
    el_set(line, EL_ADDFN, "complete", "Complete an image's path", complete);
    static const char *const keys[][2] = {
        {PASTE_BEGIN, "paste"},        {"\033\r", "break-line"},
        {"\033\n", "break-line"},      {"\t", "complete"},
        {"^R", "em-inc-search-prev"},  {"^W", "ed-delete-prev-word"},
        {"\033[1;5C", "em-next-word"}, {"\033[1;5D", "ed-prev-word"},
        {"\033[1~", "ed-move-to-beg"}, {"\033[3~", "ed-delete-next-char"},
        {"\033[4~", "ed-move-to-end"},
    };
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        el_set(line, EL_BIND, keys[i][0], keys[i][1], NULL);
}

// The history is a file of libedit's, which only its user can read.
static char *history_path(void) {
    const char *states = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (states && *states)
        return mem_format("%s/tessera/chat_history", states);
    return home && *home ? mem_format("%s/.local/state/tessera/chat_history", home) : NULL;
}

static History *load_history(const char *path) {
    History *entries = history_init();
    HistEvent event;
    history(entries, &event, H_SETSIZE, MAX_ENTRIES);
    history(entries, &event, H_SETUNIQUE, 1);
    if (path)
        history(entries, &event, H_LOAD, path);
    return entries;
}

// Through a draft, which mkstemp makes private. A failure leaves its cause in errno.
static bool save_history(const char *path, History *entries) {
    char *draft = mem_format("%s.XXXXXX", path);
    const int descriptor = file_make_parents(draft) ? mkstemp(draft) : -1;
    FILE *file = descriptor >= 0 ? fdopen(descriptor, "w") : NULL;
    bool saved = file && history(entries, &(HistEvent){0}, H_SAVE_FP, file) >= 0 && !ferror(file);
    saved = file && fclose(file) == 0 && saved && rename(draft, path) == 0;
    const int cause = errno;
    if (descriptor >= 0 && !saved)
        unlink(draft);
    free(draft);
    errno = cause;
    return saved;
}

// A NUL follows the message. After a failure of the file, none is kept.
static void remember(LineEditor *editor, Str message) {
    HistEvent event;
    history(editor->history, &event, H_ENTER, message.data);
    if (!editor->history_path || message.size > MAX_STORED_BYTES)
        return;
    History *stored = load_history(editor->history_path); // another chat may have added to it
    history(stored, &event, H_ENTER, message.data);
    if (!save_history(editor->history_path, stored)) {
        log_warning("cannot keep the history in %s (%s); set XDG_STATE_HOME, or pass --no-history",
                    editor->history_path, strerror(errno));
        free(editor->history_path);
        editor->history_path = NULL;
    }
    history_end(stored);
}

LineEditor *line_editor_open(bool keeps_history) {
    setlocale(LC_CTYPE, "C.UTF-8"); // as replies are, whatever the environment says
    tcgetattr(STDIN_FILENO, &first_modes);
    LineEditor *editor = mem_alloc(1, sizeof *editor);
    EditLine *line = editor->line = el_init("tessera", stdin, stderr, stderr);
    editor->history_path = keeps_history ? history_path() : NULL;
    editor->history = load_history(editor->history_path);
    el_set(line, EL_EDITOR, "emacs");
    el_set(line, EL_PROMPT, prompt);
    el_set(line, EL_HIST, history, editor->history);
    el_wset(line, EL_GETCFN, read_character);
    bind_keys(line);
    el_source(line, NULL);

    const struct sigaction action = {.sa_handler = note_redrawing, .sa_flags = SA_RESTART};
    sigaction(SIGWINCH, &action, NULL);
    sigaction(SIGCONT, &action, NULL);
    interrupt_at_end(restore_terminal);
    return editor;
}

void line_editor_close(LineEditor **editor) {
    if (!*editor)
        return;
    el_end((*editor)->line);
    history_end((*editor)->history);
    restore_terminal();
    free((*editor)->history_path);
    free(*editor);
    *editor = NULL;
}

bool line_editor_read(LineEditor *editor, Buffer *message) {
    needs_redrawing = false;
    el_resize(editor->line);
    el_set(editor->line, EL_PREP_TERM, 1); // else the driver would echo keys that beat the prompt
    fputs(PASTE_MODE_ON, stderr);
    int count;
    const char *typed = el_gets(editor->line, &count);
    if (!typed)
        return false;
    Str text = str_from(typed);
    text.size -= str_ends_with(text, STR("\n"));
    buffer_append(message, text);
    if (str_trim(text).size > 0)
        remember(editor, buffer_str(message));
    return true;
}
