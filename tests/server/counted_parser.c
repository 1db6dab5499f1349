// Linked into a copy of the program around json_parse. It appends each text that is parsed, and a
// NUL, to the file that $TESSERA_PARSED names.
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/json.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the names are the linker's
Status __real_json_parse(Str text, Json **root, Error *error);
Status __wrap_json_parse(Str text, Json **root, Error *error);

Status __wrap_json_parse(Str text, Json **root, Error *error) {
    FILE *record = fopen(getenv("TESSERA_PARSED"), "ab");
    if (!record)
        abort();
    fprintf(record, "%.*s%c", STR_ARG(text), '\0');
    fclose(record);
    return __real_json_parse(text, root, error);
}
// NOLINTEND(bugprone-reserved-identifier)
