# Reads what people write: names, numbers and sheets.
arx_static_library(csv libcsv-dev)
add_library(arx_text STATIC sheet.c utf8.c words.c)
target_link_libraries(arx_text PRIVATE arx::csv)
