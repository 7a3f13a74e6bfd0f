/* Shows a command as one would type it. */
#ifndef ARX_CLI_JOB_QUOTE_H
#define ARX_CLI_JOB_QUOTE_H

#include <stdio.h>

/* Writes a space and the word for each, on one line. The values of flags such as --api-key are left out. */
void job_quote(FILE *to, char *const *words);

#endif
