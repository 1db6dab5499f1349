#include "server/cli/history_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"

enum {
    MAX_ENTRIES = 1000,
    MAX_STORED_BYTES = 16 << 10, // of one entry, since each message rewrites the file
};

static char *default_path(void) {
    const char *states = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (states && *states)
        return mem_format("%s/tessera/chat_history", states);
    return home && *home ? mem_format("%s/.local/state/tessera/chat_history", home) : NULL;
}

static History *load(const char *path) {
    History *entries = history_init();
    HistEvent event;
    history(entries, &event, H_SETSIZE, MAX_ENTRIES);
    history(entries, &event, H_SETUNIQUE, 1);
    if (path)
        history(entries, &event, H_LOAD, path);
    return entries;
}

History *history_open(bool kept, char **path) {
    *path = kept ? default_path() : NULL;
    return load(*path);
}

// Through a draft, which mkstemp makes private. A failure leaves its cause in errno.
static bool replace(const char *path, History *entries) {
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

void history_remember(History *typed, char **path, Str message) {
    HistEvent event;
    history(typed, &event, H_ENTER, message.data);
    if (!*path || message.size > MAX_STORED_BYTES)
        return;
    History *stored = load(*path); // another chat may have added to it
    history(stored, &event, H_ENTER, message.data);
    if (!replace(*path, stored)) {
        log_warning("cannot keep the history in %s (%s); set XDG_STATE_HOME, or pass --no-history",
                    *path, strerror(errno));
        free(*path);
        *path = NULL;
    }
    history_end(stored);
}
