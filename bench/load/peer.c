#include "bench/load/peer.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wordexp.h>

#include "engine/base/clock.h"
#include "engine/base/file.h"
#include "engine/base/interrupt.h"
#include "engine/base/sizes.h"

enum {
    QUOTED_BYTES = 400
};

static const double poll_seconds = 0.05;

static Status split(const char *command, wordexp_t *words, Error *error) {
    if (wordexp(command, words, WRDE_NOCMD) != 0)
        return FAIL(error, STATUS_INVALID,
                    "--peer '%.200s' cannot be split into words; close its quotes, and put quotes "
                    "around any of |&;<>(){}",
                    command);
    const char *program = words->we_wordc > 0 ? words->we_wordv[0] : "";
    if (file_exists(program) && access(program, X_OK) == 0)
        return STATUS_OK;
    error_set(error, "--peer '%.200s' names no program; give the path of a llama-server", program);
    wordfree(words);
    return STATUS_INVALID;
}

Status peer_check(const char *command, Error *error) {
    wordexp_t words;
    TRY(split(command, &words, error));
    wordfree(&words);
    return STATUS_OK;
}

static Status find_free_port(int *port, Error *error) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    const bool found = probe >= 0 && bind(probe, (struct sockaddr *)&address, size) == 0 &&
                       getsockname(probe, (struct sockaddr *)&address, &size) == 0;
    if (!found)
        error_set(error,
                  "no port is free on 127.0.0.1 (%s); start the peer yourself, and use --url",
                  strerror(errno));
    if (probe >= 0)
        close(probe);
    *port = ntohs(address.sin_port);
    return found ? STATUS_OK : STATUS_IO;
}

// The child dies with this process, however that ends.
static pid_t spawn(char *const *arguments, int log) {
    const pid_t parent = getpid(), child = fork();
    if (child != 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpgid(0, 0); // so that Ctrl-C comes only to us, and a wrapper's children can be stopped
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    if (getppid() == parent)
        execv(arguments[0], arguments);
    _exit(127);
}

// The user's arguments come last, and so override ours. The two caches would spend time on copying
// states that no later request can use.
static Status launch(Peer *peer, const PeerOptions *options, int port, Error *error) {
    wordexp_t words;
    TRY(split(options->command, &words, error));
    char *ours = mem_format(
        "--host 127.0.0.1 --port %d -t %d -np %d -c %lld --cache-ram 0 --ctx-checkpoints 0", port,
        options->threads, options->slots, (long long)options->slots * options->slot_tokens);
    Words arguments = {0};
    words_add(&arguments, words.we_wordv[0]);
    words_add(&arguments, "-m");
    words_add(&arguments, options->gguf_file);
    for (char *rest = ours; rest;)
        words_add(&arguments, strsep(&rest, " "));
    for (size_t i = 1; i <= words.we_wordc; i++) // with the closing NULL
        words_add(&arguments, words.we_wordv[i]);

    peer->log = tmpfile();
    const pid_t pid = peer->log ? spawn((char *const *)arguments.items, fileno(peer->log)) : -1;
    if (pid < 0)
        error_set(error, "it cannot be started (%s); check /tmp and the limit on processes",
                  strerror(errno));
    peer->pid = MAX(pid, 0);
    free((void *)arguments.items);
    free(ours);
    wordfree(&words);
    return pid > 0 ? STATUS_OK : STATUS_IO;
}

Status peer_start(Peer *peer, const PeerOptions *options, Error *error) {
    *peer = (Peer){0};
    int port;
    TRY(find_free_port(&port, error));
    char url[32];
    snprintf(url, sizeof url, "http://127.0.0.1:%d", port);
    TRY(remote_open(&peer->remote, url, options->key, error));
    TRY(launch(peer, options, port, error));
    while (!remote_is_ready(&peer->remote)) {
        int status;
        if (waitpid(peer->pid, &status, WNOHANG) == peer->pid) {
            peer->pid = 0;
            return FAIL(error, STATUS_IO, "it ended with %s %d before it served",
                        WIFEXITED(status) ? "status" : "signal",
                        WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
        }
        if (interrupt_wait_for(poll_seconds) || clock_seconds() > options->deadline)
            return FAIL(error, STATUS_BUSY, "it was still loading");
    }
    return remote_choose_model(&peer->remote, NULL, error);
}

// After a wrong argument, the last line would be only the end of its help text.
void peer_quote_log(const Peer *peer, Error *error) {
    if (!peer->log || fseek(peer->log, 0, SEEK_SET) != 0)
        return;
    char line[QUOTED_BYTES], quote[QUOTED_BYTES] = "";
    while (!strcasestr(quote, "error") && fgets(line, sizeof line, peer->log))
        if (str_trim(str_from(line)).size > 0)
            memcpy(quote, line, sizeof quote);
    const Error cause = *error;
    if (*quote)
        error_set(error, "%.300s; it said: %.*s", cause.message,
                  STR_ARG(str_trim(str_from(quote))));
}

// It has nothing to save, and its memory is free by the time this returns.
void peer_stop(Peer *peer) {
    if (peer->pid > 0) {
        kill(-peer->pid, SIGKILL);
        kill(peer->pid, SIGKILL); // which may not have made its group yet
        while (waitpid(peer->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    if (peer->log)
        fclose(peer->log);
    remote_close(&peer->remote);
    *peer = (Peer){0};
}
