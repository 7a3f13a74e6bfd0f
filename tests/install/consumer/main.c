#include <arx/arx.h>
#include <stdio.h>

int main(void) { return puts(arx_version()) < 0; }
