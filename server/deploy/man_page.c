// tessera(1), in the man macros of roff.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "server/deploy/describe.h"

typedef struct {
    const char *term, *meaning;
} Entry;

// Beside those that are the defaults of flags.
static const Entry environment[] = {
    {"TESSERA_TUNING", "Where the tuning profile is saved and looked for, or none."},
    {"HF_HOME, HF_HUB_CACHE", "Where models are kept. The default is ~/.cache/huggingface."},
    {"HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE", "As in the Hugging Face libraries."},
    {"VLLM_CPU_OMP_THREADS_BIND", "The CPUs to compute on, such as 0-15|16-31."},
    {"VLLM_CPU_NUM_OF_RESERVED_CPU", "How many cores of each socket are left free."},
    {"VLLM_CPU_KVCACHE_SPACE", "GiB of KV cache for each socket."},
    {"NOTIFY_SOCKET, WATCHDOG_USEC", "Set by systemd, to which the server then reports."},
    {0},
};

static const Entry files[] = {
    {"/etc/tessera/tessera.env", "The settings of tessera.service and tessera@.service."},
    {"/etc/tessera/socket-N.env", "Further settings of tessera@N.service."},
    {"~/.config/tessera/tuning.json", "The tuning profile of a user."},
    {"/etc/tessera/tuning.json", "That of the machine, which root saves."},
    {"/var/cache/tessera", "The models that those services download."},
    {0},
};

static const Entry exit_statuses[] = {
    {"0", "Success, or a running server was stopped by a signal."},
    {"1", "A failure. The last line names the cause and the remedy."},
    {"2", "The command line could not be parsed."},
    {"130, 143", "SIGINT or SIGTERM cut the work short."},
    {0},
};

static void print_escaped(const char *text) {
    for (; *text; text++) {
        if (*text == '-' || *text == '\\')
            fputs(*text == '-' ? "\\-" : "\\e", stdout);
        else
            putchar(*text);
    }
}

// `before` is roff, and `text` is not.
static void print_line(const char *before, const char *text) {
    fputs(before, stdout);
    print_escaped(text);
    putchar('\n');
}

static void print_bold(const char *before, const char *text) {
    printf("%s\\fB", before);
    print_escaped(text);
    fputs("\\fR", stdout);
}

// `title` may go on with further lines.
static void print_entries(const char *title, const Entry *entry) {
    print_line(".SH ", title);
    for (; entry->term; entry++) {
        print_bold(".TP\n", entry->term);
        print_line("\n\\&", entry->meaning);
    }
}

static bool takes(const Command *command, const FlagGroup *wanted) {
    FOR_EACH_GROUP (group, command->groups)
        if (*group == wanted)
            return true;
    return false;
}

static void print_group(const FlagGroup *group) {
    print_line(".SS ", group->title);
    const char *before = "Taken by ";
    FOR_EACH_COMMAND (command) {
        if (takes(command, group)) {
            print_bold(before, command->name);
            before = ", ";
        }
    }
    puts(".");
    FOR_EACH_FLAG (flag, group) {
        print_bold(".TP\n", flag->name);
        if (flag->alias)
            print_bold(", ", flag->alias);
        if (*flag->value)
            printf(" \\fI%s\\fR", flag->value);
        AUTO(buffer_free) Buffer text = {0};
        help_describe(flag, &text);
        print_line("\n\\&", text.data);
    }
}

// Each group once, though several commands take it. Those that only answer vLLM's come last.
static void print_groups(bool of_vllm) {
    FOR_EACH_COMMAND (command) {
        FOR_EACH_GROUP (group, command->groups) {
            const Command *first = commands;
            while (!takes(first, *group))
                first++;
            if (first == command && ((*group)->flags[0].type >= FLAG_IGNORED) == of_vllm)
                print_group(*group);
        }
    }
}

// SOURCE_DATE_EPOCH makes a package's build repeatable.
static void print_title(void) {
    const char *epoch = getenv("SOURCE_DATE_EPOCH");
    const time_t seconds = epoch ? strtoll(epoch, NULL, 10) : time(NULL);
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%d", gmtime(&seconds));
    printf(".TH TESSERA 1 %s \"Tessera " TESSERA_VERSION "\"\n.nh\n.ad l\n", date);
}

void print_man_page(void) {
    print_title();
    puts(".SH NAME\ntessera \\- serve a language model on the CPU, with vLLM's API\n.SH SYNOPSIS");
    FOR_EACH_COMMAND (command) {
        printf("%s.B tessera %s\n", command == commands ? "" : ".br\n", command->name);
        print_line("", command->synopsis);
    }
    print_line(".SH DESCRIPTION\n", PROGRAM_SUMMARY);
    FOR_EACH_COMMAND (command) {
        print_bold(".TP\n", command->name);
        print_line("\n", command->summary);
    }
    print_line(".SH OPTIONS\n",
               "Flags with no command mean serve. A value follows a space or an equals sign.\n"
               "Underscores may stand for dashes, and --no-FLAG turns a switch off.\n"
               "Whole numbers take k, m and g for powers of 1,000, and K, M and G for 1,024.");
    print_groups(false);
    print_groups(true);
    print_entries("ENVIRONMENT\nA variable that is the default of a flag is named with that flag.",
                  environment);
    print_entries("FILES", files);
    print_entries("EXIT STATUS", exit_statuses);
    print_line(".SH EXAMPLES\n.nf\n", "tessera doctor\n"
                                      "tessera serve Qwen/Qwen3.5-35B-A3B\n"
                                      "tessera generate " DEFAULT_MODEL " --chat --prompt Hello");
    puts(".fi\n.SH SEE ALSO\nThe whole manual is in\n.I share/doc/tessera\n"
         "under the prefix of the installation.");
}
