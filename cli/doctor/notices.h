/* What a job's log would say of NCCL's settings that arx refuses, or reads in its own way. */
#ifndef ARX_CLI_DOCTOR_NOTICES_H
#define ARX_CLI_DOCTOR_NOTICES_H

/* From now on, keeps these for doctor_check_notices. No warning or notice goes to the log. */
void doctor_notices_listen(void);

#endif
