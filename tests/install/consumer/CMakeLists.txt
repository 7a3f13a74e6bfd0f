# A project of someone else's. install_test.py builds it against an installed arx.
cmake_minimum_required(VERSION 3.22)
project(consumer C)
find_package(arx ${WANTED} REQUIRED)
add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE arx::arx)
