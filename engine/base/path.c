#include "engine/base/path.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/memory.h"
#include "engine/base/str.h"

// NULL if there is none. An empty name is this user.
static const char *home_of(const char *name) {
    const char *home = getenv("HOME");
    if (!*name && home && *home)
        return home;
    const struct passwd *user = *name ? getpwnam(name) : getpwuid(getuid());
    return user ? user->pw_dir : NULL;
}

// Each of these two appends the value of the reference that `text` starts with, and returns the
// reference's length; or else 0.

static size_t expand_home(Buffer *out, const char *text) {
    if (text[0] != '~')
        return 0;
    const size_t length = strcspn(text, "/");
    char *name = mem_format("%.*s", (int)length - 1, text + 1);
    const char *home = home_of(name);
    free(name);
    if (!home)
        return 0;
    buffer_append(out, str_from(home));
    return length;
}

static size_t expand_variable(Buffer *out, const char *text) {
    if (text[0] != '$')
        return 0;
    const bool braced = text[1] == '{';
    const char *name = text + 1 + braced, *end = name;
    while (isalnum((uint8_t)*end) || *end == '_')
        end++;
    char *copy = mem_format("%.*s", (int)(end - name), name);
    const char *value = getenv(copy);
    free(copy);
    if (!value || (braced && *end != '}'))
        return 0;
    buffer_append(out, str_from(value));
    return (size_t)(end - text) + braced;
}

char *path_expand(const char *path) {
    if (!path)
        return NULL;
    Buffer out = {0};
    for (path += expand_home(&out, path); *path;) {
        const size_t length = expand_variable(&out, path);
        if (length == 0)
            buffer_append_byte(&out, *path++);
        path += length;
    }
    return out.data ? out.data : mem_alloc(1, 1);
}
