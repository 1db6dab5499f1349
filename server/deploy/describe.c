// Run by the build, to write the man page and the shells' completions.
#include "server/deploy/describe.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/sizes.h"

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*print)(void);
    } formats[] = {
        {"man", print_man_page},
        {"bash", print_bash_completion},
        {"zsh", print_zsh_completion},
        {"fish", print_fish_completion},
    };
    for (size_t i = 0; argc == 2 && i < COUNT_OF(formats); i++) {
        if (strcmp(argv[1], formats[i].name) == 0) {
            formats[i].print();
            return fflush(stdout) == 0 && !ferror(stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
        }
    }
    fputs("usage: describe man|bash|zsh|fish\n", stderr);
    return EXIT_FAILURE;
}
