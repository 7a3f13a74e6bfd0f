/* The body of arx/libnccl-net.so, which needs none: see alias.c. */
typedef int a_translation_unit_may_not_be_empty;
