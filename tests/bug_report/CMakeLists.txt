# `arx report` preloads the interposer, which the sanitizers do not allow.
if(NOT ARX_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_library(bug_report_clock MODULE clock.c)
  arx_add_pytest(bug_report_test bug_report_test.py LABELS net
    ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/rig PYTEST_PLUGINS=on_boxes
                BENCH=$<TARGET_FILE:bench_on_mocks> MOCK_NCCL=$<TARGET_FILE:mock_peers_nccl> CLOCK=$<TARGET_FILE:bug_report_clock>)
endif()
