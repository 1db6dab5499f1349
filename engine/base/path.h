// Paths as users write them where no shell reads them: in a config file, a unit or a Dockerfile.
#pragma once

// Expands a leading ~ or ~USER, and $NAME and ${NAME}. What names no user or no set variable stays
// as it is. The caller frees the result, which is NULL if `path` is.
char *path_expand(const char *path);
