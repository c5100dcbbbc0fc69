/* `oshcc --races` has gcc read this first. It moves the first test of each load and store in front of its call, as the
 * call and the return cost more than all the rest of an access to memory that is not watched.
 *
 * gcc adds the calls after it has inlined, so only the assembler can do that. The registers are the callee's to use,
 * and a call in any form that is not matched here stays as it was. Bytes mean the same in Intel's syntax. */
#pragma GCC system_header

#if defined __x86_64__ && defined __LP64__ && !defined __code_model_large__ && !defined __ASSEMBLER__
__asm__(".ifndef .Loneside_races_inline\n"
        ".set .Loneside_races_inline, 1\n"
        ".irp access, read1, read2, read4, read8, read16, write1, write2, write4, write8, write16\n"
        "  .irp form, __tsan_\\access, __tsan_\\access@PLT, *__tsan_\\access@GOTPCREL(%rip)\n"
        "    .set \".Loneside_races_\\form\", 1\n"
        "  .endr\n"
        ".endr\n"
        ".macro call target:vararg\n"
        "  .ifdef \".Loneside_races_\\target\"\n"
        "    .hidden oneside_races_granules\n"
        "    .byte 0x48, 0x8b, 0x15\n" /* movq oneside_races_granules(%rip), %rdx */
        "    .long oneside_races_granules - . - 4\n"
        "    .byte 0x89, 0xf8\n"             /* movl %edi, %eax */
        "    .byte 0xc1, 0xe8, 0x10\n"       /* shrl $16, %eax */
        "    .byte 0x80, 0x3c, 0x02, 0x00\n" /* cmpb $0, (%rdx,%rax) */
        "    je .Loneside_races_past\\@\n"
        "  .endif\n"
        "  callq \\target\n"
        ".Loneside_races_past\\@:\n"
        ".endm\n"
        ".endif\n");
#endif
