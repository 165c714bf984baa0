/* dlsym answers RTLD_NEXT and RTLD_DEFAULT for whoever its return address belongs to. So this one
 * asks which function should answer, and jumps there with the caller's return address in place.
 * No compiler promises such a jump. */
#if defined(__x86_64__)
#include <cet.h>

    .text
    .globl dlsym
    .type dlsym, @function
dlsym:
    .cfi_startproc
    _CET_ENDBR
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    call pinmem_choose_dlsym
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    jmp *%rax
    .cfi_endproc
    .size dlsym, . - dlsym

#elif defined(__aarch64__)

    .text
    .p2align 2
    .globl dlsym
    .type dlsym, %function
dlsym:
    .cfi_startproc
    hint 34 /* bti c */
    stp x29, x30, [sp, -32]!
    .cfi_def_cfa_offset 32
    .cfi_offset x29, -32
    .cfi_offset x30, -24
    mov x29, sp
    stp x0, x1, [sp, 16]
    bl pinmem_choose_dlsym
    mov x16, x0 /* a protected function may be entered through x16 */
    ldp x0, x1, [sp, 16]
    ldp x29, x30, [sp], 32
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    br x16
    .cfi_endproc
    .size dlsym, . - dlsym

#endif

    .section .note.GNU-stack, "", %progbits
