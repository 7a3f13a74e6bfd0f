/* `arx doctor`: the check before the model load. docs/doctor.md describes it. */
#ifndef ARX_CLI_DOCTOR_DOCTOR_H
#define ARX_CLI_DOCTOR_DOCTOR_H

int arx_command_doctor(int argc, char **argv);

#endif
