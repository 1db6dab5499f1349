#include "server/cli/help.h"

#include <stdio.h>
#include <string.h>

enum {
    HELP_COLUMN = 37,
    HELP_WIDTH = 100,
};

// NULL if there is nothing to say.
static const char *default_of(const Flag *flag, const OptionChoice *choices) {
    if (flag->preset || flag->otherwise)
        return flag->preset ? flag->preset : flag->otherwise;
    while (choices && choices->name && (choices->value || choices->record))
        choices++;
    return choices ? choices->name : NULL;
}

void help_describe(const Flag *flag, Buffer *out) {
    OptionChoice room[MAX_RECORDS] = {0};
    const OptionChoice *choices = flag->type < FLAG_IGNORED ? flag_choices(flag, room) : NULL;
    if (choices) {
        choice_list(choices, out);
        buffer_append(out, STR("; "));
    }
    buffer_append(out, str_from(flag->help));
    const char *last = default_of(flag, choices);
    if (flag->variable)
        buffer_printf(out, " (default: $%s%s%s)", flag->variable, last ? ", or " : "",
                      last ? last : "");
    else if (last)
        buffer_printf(out, " (default: %s)", last);
}

void help_wrap(Buffer *out, const char *text, size_t column, size_t margin, size_t width) {
    for (const char *at = text; *at; at += strspn(at, " ")) {
        const Str word = {at, strcspn(at, " ")};
        if (column + 1 + word.size > width) {
            buffer_printf(out, "\n%*s", (int)margin, "");
            column = margin;
        }
        buffer_printf(out, " %.*s", STR_ARG(word));
        column += 1 + word.size;
        at += word.size;
    }
}

static void print_flag(const Flag *flag) {
    AUTO(buffer_free) Buffer line = {0}, text = {0};
    buffer_printf(&line, "  %s%s%s %s", flag->name, flag->alias ? ", " : "",
                  flag->alias ? flag->alias : "", flag->value);
    while (line.size < HELP_COLUMN)
        buffer_append_byte(&line, ' ');
    help_describe(flag, &text);
    help_wrap(&line, text.data, line.size, HELP_COLUMN, HELP_WIDTH);
    puts(line.data);
}

// Flags that do nothing are only named.
static void print_names(const FlagGroup *group) {
    size_t column = 0;
    FOR_EACH_FLAG (flag, group) {
        if (column + 2 + strlen(flag->name) > HELP_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("  %s", flag->name);
    }
    putchar('\n');
}

void help_print(const FlagGroup *const *groups) {
    for (; *groups; groups++) {
        printf("\n%s:\n", (*groups)->title);
        if ((*groups)->flags->type >= FLAG_IGNORED)
            print_names(*groups);
        else
            FOR_EACH_FLAG (flag, *groups)
                print_flag(flag);
    }
}
