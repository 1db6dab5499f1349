// Lists of paths, and paths as users write them where no shell reads them: in a config file, a unit
// or a Dockerfile.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Expands a leading ~ or ~USER, and $NAME and ${NAME}. What names no user or no set variable stays
// as it is. The caller frees the result, which is NULL if `path` is.
char *path_expand(const char *path);

// Follows a path that may be mistyped, and takes the most alike name where one does not exist.
// Unless `*is_whole`, the result is the last folder that it reached. The caller frees it.
char *path_nearest(const char *path, bool *is_whole);

// What to do about a path that does not exist, as the remedy of an error. The caller frees it.
char *path_remedy(const char *path);

// A zeroed PathList is empty and ready. It takes the paths that are added.
typedef struct {
    char **paths;
    size_t count, capacity;
} PathList;

void path_list_add(PathList *list, char *path);
void path_list_free(PathList *list);
