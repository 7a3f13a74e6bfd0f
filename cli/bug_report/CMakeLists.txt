# `arx report`.
add_library(arx_bug_report STATIC command.c exchange.c findings.c main.c secrets.c steps.c text.c)
target_link_libraries(arx_bug_report PUBLIC arx_doctor arx_job arx_text)
