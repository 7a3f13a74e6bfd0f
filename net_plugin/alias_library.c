/* The source of arx/libnccl-net.so. That library needs no code, only its soname: see alias.c. */
typedef int a_translation_unit_may_not_be_empty;
