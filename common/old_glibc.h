/* What the kernel has and an older glibc does not name. There meson puts this before every source.
 */
#pragma once
#ifndef __ASSEMBLER__

#include <sys/syscall.h>
#include <unistd.h>

/* Linux 5.14, glibc 2.35. */
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23

#if !__GLIBC_PREREQ(2, 29)
static inline int getcpu(unsigned* cpu, unsigned* node) {
    return (int)syscall(SYS_getcpu, cpu, node, NULL);
}
#endif

#if !__GLIBC_PREREQ(2, 30)
static inline pid_t gettid(void) {
    return (pid_t)syscall(SYS_gettid);
}
#endif

#endif
