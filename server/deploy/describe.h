// Descriptions of the command line, for other programs. All are made from the table of commands,
// and go to standard output.
#pragma once

#include "server/cli/commands.h"
#include "server/cli/help.h"

void print_man_page(void);
void print_bash_completion(void);
void print_zsh_completion(void);
void print_fish_completion(void);
