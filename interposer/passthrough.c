/* Defines the NCCL functions that the interposer passes on unchanged. They must be defined here, because a
 * program that opens the interposer by path looks every name up in it. Linking the interposer to NCCL instead
 * would load the system's NCCL ahead of the program's own.
 *
 * Each function is a jump that leaves the arguments as they are, so no signature needs to be known. None of
 * these functions takes a floating-point argument, so only the integer registers are saved.
 *
 * NCCL exports every function a second time with a p in front, for profilers. The interposer does the
 * same. */
#include <dlfcn.h>
#include <stdatomic.h>

#include "interposer/real.h"

typedef struct arx_passthrough {
  _Atomic(void *) target;
  char name[];
} arx_passthrough;

static _Thread_local const char *missing_name;

static nccl_result missing(void) { return arx_real_lacks(missing_name); }

__attribute__((used, visibility("hidden"))) void *arx_passthrough_target(arx_passthrough *entry) {
  void *target = atomic_load(&entry->target);
  if (target) return target;
  const arx_real_nccl *real = arx_real();
  target = real ? dlsym(real->handle, entry->name) : NULL;
  atomic_store(&entry->target, target);
  missing_name = entry->name;
  return target ? target : (void *)missing;
}

/* ENTER leaves the address of a function's arx_passthrough in a scratch register, for JUMP. */
// clang-format off
#if defined(__x86_64__)
#define ENTER(entry) "endbr64; lea " entry "(%rip), %r11; jmp arx_passthrough_jump\n"
#define GO_TO(name) "endbr64; jmp " name "@PLT\n"
#define JUMP                                                                        \
  "push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax\n"     \
  "mov %r11, %rdi; call arx_passthrough_target; mov %rax, %r11\n"                   \
  "pop %rax; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi; jmp *%r11\n"
#elif defined(__aarch64__)
#define ENTER(entry) "hint 34; adrp x9, " entry "; add x9, x9, :lo12:" entry "; b arx_passthrough_jump\n"
#define GO_TO(name) "hint 34; b " name "\n"
#define JUMP                                                                                              \
  "stp x29, x30, [sp, -96]!; mov x29, sp; str x8, [sp, 80]\n"                                             \
  "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]\n"              \
  "mov x0, x9; bl arx_passthrough_target; mov x16, x0\n"                                                  \
  "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]\n"              \
  "ldr x8, [sp, 80]; ldp x29, x30, [sp], 96; br x16\n"
#else
#error "The interposer supports x86-64 and aarch64"
#endif

__asm__(".pushsection .text; .balign 16; arx_passthrough_jump:\n" JUMP ".popsection");

#define FUNCTION(name, code)                                                           \
  __asm__(".pushsection .text; .balign 16; .globl " name "; .type " name ", %function\n" \
          name ": " code ".size " name ", . - " name "; .popsection");
#define TWIN(result, name, parameters) FUNCTION("p" #name, GO_TO(#name))
#define PASS(name)                                                                                    \
  __asm__(".pushsection .data; .balign 8; .L" #name ": .quad 0; .asciz \"" #name "\"; .popsection"); \
  FUNCTION(#name, ENTER(".L" #name))                                                                  \
  TWIN(, name, )
// clang-format on
#include "interposer/passthrough.def"
NCCL_WRAPPED(TWIN)
