# Reads what people write: names, numbers and CSV files.
add_library(arx_text STATIC cell.c csv.c utf8.c words.c)
