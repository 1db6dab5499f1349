#include "engine/base/choice.h"

#include <strings.h>

Status choice_find(const OptionChoice *choices, const char *subject, const char *name,
                   OptionChoice *found, Error *error) {
    for (const OptionChoice *choice = choices; choice->name; choice++) {
        *found = *choice;
        if (strcasecmp(name, choice->name) == 0)
            return STATUS_OK;
    }
    AUTO(buffer_free) Buffer list = {0};
    choice_list(choices, &list);
    return FAIL(error, STATUS_INVALID, "%s %.80s is not supported; use %s", subject,
                *name ? name : "''", list.data);
}

void choice_list(const OptionChoice *choices, Buffer *out) {
    size_t index = 0, count = 0;
    for (const OptionChoice *choice = choices; choice->name; choice++)
        count += !choice->is_alias;
    for (const OptionChoice *choice = choices; choice->name; choice++)
        if (!choice->is_alias)
            choice_list_name(out, choice->name, index++, count);
}

void choice_list_name(Buffer *out, const char *name, size_t index, size_t count) {
    buffer_printf(out, "%s%s", index == 0 ? "" : index + 1 < count ? ", " : " or ", name);
}
