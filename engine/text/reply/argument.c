#include "engine/text/reply/argument.h"

#include <ctype.h>

#include "engine/base/sizes.h"
#include "engine/text/reply/json_copy.h"

enum {
    LONGEST_WORD = sizeof "false" - 1
};

// The types, other than a string, of the values that can begin with this byte.
static unsigned types_opened_by(char byte) {
    if (byte == '[' || byte == '{')
        return byte == '[' ? TYPE_ARRAY : TYPE_OBJECT;
    if (byte == '-' || isdigit((uint8_t)byte))
        return TYPE_NUMBER;
    return isalpha((uint8_t)byte) ? TYPE_BOOLEAN | TYPE_NULL : 0;
}

bool argument_is_string(Parameter parameter, Str start) {
    if (!(parameter.types & TYPE_STRING))
        return false;
    const unsigned others = parameter.types & ~TYPE_STRING;
    if (start.size == 0)
        return !others;
    const unsigned rivals = others & types_opened_by(start.data[0]);
    return !rivals || (rivals & (TYPE_BOOLEAN | TYPE_NULL) && start.size > LONGEST_WORD);
}

static bool write_typed(Buffer *json, unsigned types, Str text) {
    if (text.size == 0 || !(types & types_opened_by(text.data[0])))
        return false;
    AUTO(buffer_free) Buffer respelled = {0};
    AUTO(json_free) Json *value = NULL;
    const bool fits = json_copy_whole(text, &respelled) &&
                      json_parse(buffer_str(&respelled), &value, &(Error){{0}}) == STATUS_OK &&
                      types & schema_type_of(value);
    if (fits)
        buffer_append(json, buffer_str(&respelled));
    return fits;
}

// Where a string will do, "none" and "TRUE" are strings: only JSON's and Python's words are not.
static bool is_other_word(Str text) {
    static const char *const words[] = {"null", "None", "true", "True", "false", "False"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (str_is(text, words[i]))
            return false;
    return text.size > 0 && isalpha((uint8_t)text.data[0]);
}

void argument_write(Buffer *json, Parameter parameter, Str text) {
    const Str trimmed = str_trim(text);
    if (parameter.types & TYPE_STRING) {
        if (trimmed.size < text.size || is_other_word(text) ||
            !write_typed(json, parameter.types, text))
            json_write_string(json, text);
    } else if (trimmed.size > 0) {
        // A null is nearer to what was meant than "None", even where it is not allowed.
        if (!write_typed(json, parameter.types | TYPE_NULL, trimmed))
            json_write_string(json, text);
    } else if (parameter.required) {
        buffer_append(json, parameter.types & TYPE_NULL ? STR("null") : STR("\"\""));
    }
}
