#include "engine/base/path.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/base/str.h"

// NULL if there is none. An empty name is this user.
static const char *home_of(const char *name) {
    const char *home = getenv_or("HOME", NULL);
    if (!*name && home)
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
    AUTO_FREE char *name = mem_format("%.*s", (int)length - 1, text + 1);
    const char *home = home_of(name);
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
    AUTO_FREE char *copy = mem_format("%.*s", (int)(end - name), name);
    const char *value = getenv(copy);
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

// Appends the folder's entry that is most like `typed`. False if none is a likely slip from it.
static bool append_nearest(Buffer *folder, Str typed) {
    struct dirent **entries = NULL;
    const int count = scandir(folder->size > 0 ? folder->data : ".", &entries, NULL, alphasort);
    const char *nearest = NULL;
    size_t least = 1 + typed.size / 4;
    for (int i = 0; i < count && typed.size <= NAME_MAX; i++) {
        const char *name = entries[i]->d_name;
        size_t distance = str_edit_distance(typed, str_from(name));
        if (strncasecmp(name, typed.data, typed.size) == 0) // the start of a longer name
            distance = MIN(distance, 1);
        if (distance < least && name[0] != '.') {
            least = distance;
            nearest = name;
        }
    }
    if (nearest)
        buffer_append(folder, str_from(nearest));
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
    return least <= typed.size / 4;
}

char *path_nearest(const char *path, bool *is_whole) {
    AUTO(buffer_free) Buffer found = {0};
    for (*is_whole = true; *path && *is_whole;) {
        const size_t folder_size = found.size;
        const Str name = {path, *path == '/' ? 1 : strcspn(path, "/")};
        buffer_append(&found, name);
        if (*path != '/' && access(found.data, F_OK) != 0) {
            buffer_truncate(&found, folder_size);
            *is_whole = append_nearest(&found, name);
        }
        path += name.size;
    }
    return mem_format("%s", buffer_str(&found).data);
}

char *path_remedy(const char *path) {
    bool is_whole;
    char *nearest = path_nearest(path, &is_whole), *here = getcwd(NULL, 0);
    const bool is_here = !*nearest || strcmp(nearest, "./") == 0;
    char *remedy =
        is_whole && !is_here && strcmp(nearest, path) != 0
            ? mem_format("did you mean %.250s?", nearest)
            : mem_format("check the path, of which the nearest folder is %.250s", !is_here ? nearest
                                                                                  : here   ? here
                                                                                           : ".");
    free(nearest);
    free(here);
    return remedy;
}

void path_list_add(PathList *list, char *path) {
    ARRAY_PUSH(list->paths, list->count, list->capacity, path);
}

void path_list_free(PathList *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->paths[i]);
    free(list->paths);
    *list = (PathList){0};
}
