// What the commands' reports share: patterns, tables and findings.
#include "cli/report/report.h"

#include <gtest/gtest.h>

namespace {

std::string written(arx_table_style style) {
  json_t *row = json_pack("{ss si}", "box", "a|<b>\x1b\n\xc3\xa9{pid}", "pid", 7);
  arx_text_table table = arx_table_begin("box|>pid|state");
  arx_table_fill(&table, row, "{box}|{pid}|{state}");
  json_decref(row);
  char *text = nullptr;
  size_t bytes = 0;
  FILE *file = open_memstream(&text, &bytes);
  arx_table_end(&table, style, file);
  fclose(file);
  std::string all(text, bytes);
  free(text);
  return all;
}

TEST(Table, KeepsAPeersTextInItsCellInEveryStyle) {
  EXPECT_EQ(written(ARX_TABLE_TEXT),
            "  box            pid  state\n"
            "  a|<b>??\u00e9{pid}    7  -\n");
  EXPECT_EQ(written(ARX_TABLE_COMMENT),
            "# box            pid  state\n"
            "# a|<b>??\u00e9{pid}    7  -\n");
  EXPECT_EQ(written(ARX_TABLE_MARKDOWN),
            "| box | pid | state |\n|---|---|---|\n| a\\|<b>??\u00e9{pid} | 7 | - |\n");
  EXPECT_NE(written(ARX_TABLE_HTML).find(">a|&#60;b&#62;??\u00e9{pid}</td>"), std::string::npos);
}

TEST(Pattern, FormatsMembers) {
  json_t *object =
      json_loads(R"({"a": [{"rate": 1.256}], "bytes": 1536, "ranks": [1, 2], "name": "x\"\\"})", 0, nullptr);
  EXPECT_STREQ(arx_fill(object, "{a.0.rate:2} {bytes:size}; {ranks}; {a.1.rate} {name:quoted}").text,
               R"(1.26 1.5 KiB; 1, 2; - "x\"\\")");
  json_decref(object);
}

TEST(Findings, ComeWorstFirstAndGiveTheVerdict) {
  arx_findings found = {};
  arx_find(&found, ARX_NOTE, "first", "a");
  arx_find(&found, ARX_DEGRADED, "second", "b");
  arx_find(&found, ARX_NOTE, "third", "c");
  arx_explain(&found, "%d", 3);
  arx_fix(&found, "d");
  json_t *report = arx_report_new(1, &found, json_object());
  EXPECT_STREQ(
      arx_fill(report, "{verdict} {findings.0.code} {findings.1.code} {findings.2.problem} {findings.2.fix}")
          .text,
      "degraded second first c3 d");
  EXPECT_EQ(arx_report_status(report), 3);
  json_decref(report);
}

}  // namespace
