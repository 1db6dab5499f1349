// Completion for bash, zsh and fish. Flags that are ignored or refused are not offered.
#include <stdio.h>
#include <string.h>

#include "server/deploy/describe.h"

// A command of two words is completed as its first.
#define FOR_EACH_OFFERED_COMMAND(command)                                                          \
    FOR_EACH_COMMAND (command)                                                                     \
        if (!strchr((command)->name, ' '))

#define FOR_EACH_OFFERED_FLAG(flag, command)                                                       \
    FOR_EACH_GROUP (group, command)                                                                \
        FOR_EACH_FLAG (flag, *group)                                                               \
            if ((flag)->type < FLAG_IGNORED)

// What may follow a flag.
typedef struct {
    bool is_path;
    char words[256]; // parted by spaces
} Values;

static const char *skip(const char *text, const char *prefix) {
    return str_starts_with(str_from(text), str_from(prefix)) ? text + strlen(prefix) : text;
}

// A help text that starts like "a, b (default) or c" lists its flag's values.
static void list_words(const char *help, Values *values) {
    Buffer words = {0};
    for (bool is_last = false;;) {
        const size_t size = strspn(help, "abcdefghijklmnopqrstuvwxyz0123456789_-");
        buffer_printf(&words, "%s%.*s", words.size > 0 ? " " : "", (int)size, help);
        if (is_last && size > 0)
            snprintf(values->words, sizeof values->words, "%s", words.data);
        const char *end = skip(help + size, " (default)"), *comma = skip(end, ",");
        if (is_last || size == 0)
            break;
        help = skip(comma, " or ");
        is_last = help != comma;
        if (!is_last && comma == end)
            break;
        help = skip(help, " ");
    }
    buffer_free(&words);
}

static Values values_of(const Flag *flag) {
    Values values = {.is_path = flag_takes_path(flag)};
    if (flag->type == FLAG_TEXT && !values.is_path)
        list_words(flag->help, &values);
    return values;
}

// For the inside of single quotes. A backslash goes before each of `special`.
static void print_quoted(const char *text, const char *special) {
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_bash_command(const Command *command) {
    printf("    %s)\n        flags='", command->name);
    FOR_EACH_OFFERED_FLAG (flag, command)
        printf(" %s %s", flag->name, flag->alias ? flag->alias : "");
    puts("'\n        case $previous in");
    FOR_EACH_OFFERED_FLAG (flag, command) {
        const Values values = values_of(flag);
        if (*flag->value && !values.is_path)
            printf("        %s%s%s) words='%s' ;;\n", flag->name, flag->alias ? " | " : "",
                   flag->alias ? flag->alias : "", values.words);
    }
    puts("        esac\n        ;;");
}

void print_bash_completion(void) {
    puts("# shellcheck shell=bash\n"
         "_tessera() {\n"
         "    local command=${COMP_WORDS[1]} current=$2 previous=$3 flags='' words\n"
         "    # bash makes three words of --flag=value.\n"
         "    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
         "    [[ $command != -* ]] || command=serve\n"
         "    case $command in");
    FOR_EACH_OFFERED_COMMAND(command)
    print_bash_command(command);
    fputs("    esac\n    ((COMP_CWORD > 1)) || words='", stdout);
    FOR_EACH_OFFERED_COMMAND(command)
    printf(" %s", command->name);
    puts("'\n"
         "    [[ $current != -* ]] || words=$flags\n"
         "    if [[ -v words ]]; then\n"
         "        mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")\n"
         "    else\n"
         "        compopt -o default\n"
         "    fi\n"
         "}\n"
         "complete -F _tessera tessera");
}

static void print_zsh_flag(const Flag *flag, const char *name) {
    const Values values = values_of(flag);
    printf("        '%s%s[", name, *flag->value ? "=" : "");
    print_quoted(flag->help, "[]\\");
    putchar(']');
    if (*flag->value) {
        putchar(':');
        print_quoted(flag->value, ":");
        printf(":%s", values.is_path ? "_files" : "");
    }
    if (*values.words)
        printf("(%s)", values.words);
    puts("' \\");
}

void print_zsh_completion(void) {
    puts("#compdef tessera\n\nlocal -a subcommands=(");
    FOR_EACH_OFFERED_COMMAND(command) {
        printf("    '%s:", command->name);
        print_quoted(command->summary, "");
        puts("'");
    }
    puts(")\n"
         "if [[ $words[2] == -* ]]; then\n"
         "    words[1]=serve\n"
         "elif ((CURRENT == 2)); then\n"
         "    _describe command subcommands\n"
         "    return\n"
         "else\n"
         "    shift words\n"
         "    ((CURRENT--))\n"
         "fi\n"
         "case $words[1] in");
    FOR_EACH_OFFERED_COMMAND(command) {
        printf("%s)\n    _arguments \\\n", command->name);
        FOR_EACH_OFFERED_FLAG (flag, command) {
            print_zsh_flag(flag, flag->name);
            if (flag->alias)
                print_zsh_flag(flag, flag->alias);
        }
        puts("        '*:MODEL:_files'\n    ;;");
    }
    puts("esac");
}

// fish calls a name after one dash "old-style".
static void print_fish_name(const char *name) {
    printf(name[1] == '-' ? " -l %s" : " -o %s", name + strspn(name, "-"));
}

void print_fish_completion(void) {
    FOR_EACH_OFFERED_COMMAND(command) {
        printf("complete -c tessera -n __fish_use_subcommand -f -a %s -d '", command->name);
        print_quoted(command->summary, "\\");
        puts("'");
        FOR_EACH_OFFERED_FLAG (flag, command) {
            const Values values = values_of(flag);
            printf("complete -c tessera -n '__fish_seen_subcommand_from %s'", command->name);
            print_fish_name(flag->name);
            if (flag->alias)
                print_fish_name(flag->alias);
            if (*flag->value)
                printf(" %s -a '%s'", values.is_path ? "-rF" : "-x", values.words);
            fputs(" -d '", stdout);
            print_quoted(flag->help, "\\");
            puts("'");
        }
    }
}
