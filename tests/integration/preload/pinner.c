/* A program that links the driver and knows nothing of pinmem. Each argument is a step:
 *
 *   aN  allocate N KiB      wN  the same, write-combined     rN  register N KiB of its own
 *   d   free the last block, and allocate again, in a destructor
 *   c   close stderr        x   leave through _exit          e   exec the remaining arguments
 *   f   fork a child that exits
 *
 * It prints the driver's code for each. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int cuInit(unsigned flags);
int cuCtxCreate_v2(void** context, unsigned flags, int device);
int cuMemHostAlloc(void** base, size_t bytes, unsigned flags);
int cuMemHostRegister_v2(void* base, size_t bytes, unsigned flags);
int cuMemFreeHost(void* base);

static void* block;
static int works_at_exit;

__attribute__((destructor)) static void finish(void) {
    if (!works_at_exit) return;
    printf("%d ", cuMemFreeHost(block));
    printf("%d ", cuMemHostAlloc(&block, 4 << 20, 0));
    printf("%d ", cuMemFreeHost(block));
}

int main(int argc, char** argv) {
    void* context = NULL;
    setvbuf(stdout, NULL, _IONBF, 0);
    if (cuInit(0) != 0 || cuCtxCreate_v2(&context, 0, 0) != 0) return 1;
    for (int index = 1; index < argc; ++index) {
        const char step = argv[index][0];
        const size_t bytes = strtoull(argv[index] + 1, NULL, 10) << 10;
        if (step == 'a') printf("%d ", cuMemHostAlloc(&block, bytes, 0));
        if (step == 'w') printf("%d ", cuMemHostAlloc(&block, bytes, 4));
        if (step == 'r') printf("%d ", cuMemHostRegister_v2(malloc(bytes), bytes, 0));
        if (step == 'd') works_at_exit = 1;
        if (step == 'c') close(STDERR_FILENO);
        if (step == 'f' && fork() == 0) _exit(0);
        if (step == 'x') _exit(0);
        if (step == 'e') return execvp(argv[index + 1], argv + index + 1);
    }
    return 0;
}
