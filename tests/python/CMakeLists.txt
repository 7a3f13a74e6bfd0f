# pytest runs these tests. They use this library in place of libarx.so, which needs a GPU.
add_library(arx_python_stand_in MODULE stand_in.c)
set_target_properties(arx_python_stand_in PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
