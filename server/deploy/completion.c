// Completion for bash, zsh and fish. Flags that are ignored or refused are not offered.
#include <stdio.h>
#include <string.h>

#include "server/deploy/describe.h"

// A command of two words is completed as its first.
#define FOR_EACH_OFFERED_COMMAND(command)                                                          \
    FOR_EACH_COMMAND (command)                                                                     \
        if (!strchr((command)->name, ' '))

#define FOR_EACH_OFFERED_FLAG(flag, command)                                                       \
    FOR_EACH_GROUP (group, (command)->groups)                                                      \
        FOR_EACH_FLAG (flag, *group)                                                               \
            if ((flag)->type < FLAG_IGNORED)

// For the inside of single quotes. A backslash goes before each of `special`.
static void print_quoted(const char *text, const char *special) {
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

// Parted by spaces.
static void print_choices(const Flag *flag) {
    OptionChoice room[MAX_RECORDS] = {0};
    const OptionChoice *first = flag_choices(flag, room);
    for (const OptionChoice *choice = first; choice && choice->name; choice++)
        if (!choice->is_alias)
            printf("%s%s", choice > first ? " " : "", choice->name);
}

static void print_description(const Flag *flag, const char *special) {
    AUTO(buffer_free) Buffer text = {0};
    help_describe(flag, &text);
    print_quoted(text.data, special);
}

static void print_bash_command(const Command *command) {
    printf("    %s)\n        flags='", command->name);
    FOR_EACH_OFFERED_FLAG (flag, command)
        printf(" %s %s", flag->name, flag->alias ? flag->alias : "");
    puts("'\n        case $previous in");
    FOR_EACH_OFFERED_FLAG (flag, command) {
        if (!*flag->value || flag_takes_path(flag))
            continue;
        printf("        %s%s%s) words='", flag->name, flag->alias ? " | " : "",
               flag->alias ? flag->alias : "");
        print_choices(flag);
        puts("' ;;");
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
    FOR_EACH_OFFERED_COMMAND (command)
        print_bash_command(command);
    fputs("    esac\n    ((COMP_CWORD > 1)) || words='", stdout);
    FOR_EACH_OFFERED_COMMAND (command)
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
    printf("        '%s%s[", name, *flag->value ? "=" : "");
    print_description(flag, "[]\\");
    putchar(']');
    if (*flag->value) {
        putchar(':');
        print_quoted(flag->value, ":");
        printf(":%s", flag_takes_path(flag) ? "_files" : "");
    }
    if (flag->choices || flag->list_records) {
        putchar('(');
        print_choices(flag);
        putchar(')');
    }
    puts("' \\");
}

void print_zsh_completion(void) {
    puts("#compdef tessera\n\nlocal -a subcommands=(");
    FOR_EACH_OFFERED_COMMAND (command) {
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
    FOR_EACH_OFFERED_COMMAND (command) {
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
    FOR_EACH_OFFERED_COMMAND (command) {
        printf("complete -c tessera -n __fish_use_subcommand -f -a %s -d '", command->name);
        print_quoted(command->summary, "\\");
        puts("'");
        FOR_EACH_OFFERED_FLAG (flag, command) {
            printf("complete -c tessera -n '__fish_seen_subcommand_from %s'", command->name);
            print_fish_name(flag->name);
            if (flag->alias)
                print_fish_name(flag->alias);
            if (*flag->value) {
                printf(" %s -a '", flag_takes_path(flag) ? "-rF" : "-x");
                print_choices(flag);
                putchar('\'');
            }
            fputs(" -d '", stdout);
            print_description(flag, "\\");
            puts("'");
        }
    }
}
