// Preloaded in the guest: answers for Linux when a program asks to use AMX. See `init` for why.
#include <dlfcn.h>
#include <sys/syscall.h>

enum {
    GET_XCOMP_SUPPORTED = 0x1021,
    GET_XCOMP_PERMITTED = 0x1022,
    REQUEST_XCOMP = 0x1023
};
enum {
    SAPPHIRE_RAPIDS_STATE = 0x602e7
}; // x87, SSE, AVX, AVX-512, PKRU and tiles

// On x86-64 these arguments arrive just as those of libc's variadic syscall() do.
long syscall(long number, long a, void *b, long c, long d, long e, long f) {
    int request = number == SYS_arch_prctl ? (int)a : 0;
    if (request == REQUEST_XCOMP)
        return 0;
    if (request == GET_XCOMP_SUPPORTED || request == GET_XCOMP_PERMITTED) {
        *(long *)b = SAPPHIRE_RAPIDS_STATE;
        return 0;
    }
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return real(number, a, b, c, d, e, f);
}
