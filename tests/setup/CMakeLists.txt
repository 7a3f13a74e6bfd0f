add_library(setup_clock_jump MODULE clock_jump.c)

set(on_boxes LABELS net ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/rig PYTEST_PLUGINS=on_boxes)
arx_add_pytest(setup_plan plan_test.py ${on_boxes})
arx_add_pytest(setup_apply apply_test.py ARGS -m "not slow" ${on_boxes})
# In parts, which ctest overlaps.
arx_add_pytest(setup_slow_cablings apply_test.py ARGS -m slow -k cables ${on_boxes})
arx_add_pytest(setup_slow_networkd apply_test.py ARGS -m slow -k "networkd or firewall" ${on_boxes})
arx_add_pytest(setup_slow_others apply_test.py ARGS -m slow -k "not (cables or networkd or firewall)" ${on_boxes})
