/* Fatal errors. Each back end runs in a process of its own, so an error ends only that back end. */
#ifndef ARX_BENCH_FATAL_H
#define ARX_BENCH_FATAL_H

#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"

/* die prints the message and exits. After die_through, it calls that handler instead, which must not
 * return. */
__attribute__((noreturn)) void die(const char *format, ...) ARX_PRINTF(1);
#define die_of_usage(...) exit(arx_say(ARX_EXIT_USAGE, __VA_ARGS__))
void die_through(void (*handler)(const char *message));

/* calloc, fopen for writing and fclose, which die where those fail. */
void *allocate(size_t count, size_t bytes);
FILE *create_file(const char *path);
void finish_file(FILE *file, const char *path);

#endif
