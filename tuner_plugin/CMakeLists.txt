# The tuner's settings and table. The commands that compare ranks or write tables link this too.
add_library(arx_tuner_policy STATIC choice.c example.c policy.c table.c)
target_link_libraries(arx_tuner_policy PUBLIC arx_text)

arx_shared_library(arx_tuner nccl-tuner-arx exports.map tuner.c)
target_link_libraries(arx_tuner PRIVATE arx_tuner_policy arx_base)
