// Descriptions of the command line, for other programs. All are made from the table of commands,
// and go to standard output.
#pragma once

#include "server/cli/commands.h"

#define FOR_EACH_COMMAND(command)                                                                  \
    for (const Command *(command) = commands; (command)->name; (command)++)
#define FOR_EACH_GROUP(group, command)                                                             \
    for (const FlagGroup *const *(group) = (command)->groups; *(group); (group)++)
#define FOR_EACH_FLAG(flag, group)                                                                 \
    for (const Flag *(flag) = (group)->flags; (flag) < (group)->flags + (group)->count; (flag)++)

void print_man_page(void);
void print_bash_completion(void);
void print_zsh_completion(void);
void print_fish_completion(void);
