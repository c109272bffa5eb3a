#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "data/labels.hpp"
#include "support/tables.hpp"

namespace lockstep {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(Tables, TakesAnAccentInEitherSpellingAndPointsOutLookalikes) {
  read("size,kind\n1,caf\u00e9\n2,bar\n3,cafe\u0301\n");
  EXPECT_THAT(labels, ElementsAre(1, 0, 1));
  for (const char* const lookalike : {"caf\u00e9.", "\uff43af\u00e9"}) {
    read(fmt::format("size,kind\n1,caf\u00e9\n2,{}\n", lookalike));
    EXPECT_THAT(data->schema().notes, Contains(HasSubstr("count as different values"))) << lookalike;
  }
}

/// A random table in a random one of the ordinary spellings, and what it means.
struct SpeltTable {
  explicit SpeltTable(unsigned seed) : random(seed) {
    text = pick({"", "\xef\xbb\xbf"});
    text += pick({"", "", "Sales report" + end + end, "Sales" + separator + separator + end, "sep=" + separator + end});
    add_row({"size", "colour", "kind"}, "");
    // Some are longer than one read, so that rows straddle its end.
    const std::size_t rows = seed % 100 == 0 ? 40'000 : 4 + random() % 30;
    for (std::size_t row = 0; row < rows; ++row) {
      const double size = static_cast<double>(random() % 4000) / 4 - 500;
      std::string number = random() % 4 == 0 ? fmt::format("{:+e}", size) : fmt::format("{}", size);
      if (decimal_comma) std::ranges::replace(number, '.', ',');
      const bool red = row < 2 ? row == 0 : random() % 2 == 0;
      add_row({number, red ? "r\u00e9d" : "\"a, \"\"b\"\";\nc\"", row % 2 == 0 ? "cat" : "dog"}, std::to_string(row));
      features.insert(features.end(), {static_cast<float>(size), red ? 0.0F : 1.0F, red ? 1.0F : 0.0F});
      labels.push_back(static_cast<double>(row % 2));
    }
    if (random() % 2 == 0) text.resize(text.size() - end.size());
    if (random() % 4 == 0) text = gzipped(text);
  }

  std::string pick(const std::vector<std::string>& choices) { return choices[random() % choices.size()]; }

  void add_row(std::vector<std::string> cells, const std::string& index) {
    for (std::string& cell : cells) {
      if (!cell.starts_with('"') && random() % 4 == 0) cell = fmt::format("\"{}\"", cell);
      cell = fmt::format("{}{}{}", pick({"", " "}), cell, pick({"", "  "}));
    }
    if (has_index) cells.insert(cells.begin(), index);
    text += fmt::format("{}{}{}", fmt::join(cells, separator), trailing, end);
    if (random() % 8 == 0) text += pick({"", separator + separator}) + end;
  }

  std::mt19937 random;
  std::string separator = pick({",", ";", "\t", "|"});
  std::string end = pick({"\n", "\r\n", "\r"});
  std::string trailing = pick({"", "", separator});
  bool decimal_comma = separator == ";" && random() % 2 == 0;
  bool has_index = random() % 3 == 0;
  std::string text;
  std::vector<float> features;
  std::vector<double> labels;
};

TEST_F(Tables, OrdinarySpellingsGiveTheCleanResult) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    const SpeltTable table(seed);
    SCOPED_TRACE(fmt::format("seed {}:\n{}", seed, table.text.substr(0, 300)));
    read(table.text);
    ASSERT_EQ(features, table.features);
    ASSERT_EQ(labels, table.labels);
    ASSERT_THAT(data->schema().encoding.columns[1].categories, ElementsAre("a, \"b\";\nc", "r\u00e9d"));
  }
}

TEST_F(Tables, DamagedFilesAreReadOrRefusedByName) {
  int refusals = 0;
  for (unsigned seed = 1; seed < 1000; ++seed) {
    const std::string text = mutated(SpeltTable(1 + seed % 99).text, 200, RandomKey{seed});
    refusals += refuses_naming("t.csv", [&] { read(text); }) ? 1 : 0;
  }
  EXPECT_GT(refusals, 100);
}

TEST_F(Tables, GapsTakeTheMeanAndNumbersAmongWordsAreCategories) {
  read("a,doors,y\n1,two,16777217\nNA,4,0.1\n3,two,2\n,,3\n");
  EXPECT_THAT(features, ElementsAre(1, 0, 1, 2, 1, 0, 3, 0, 1, 2, 0, 0));
  EXPECT_THAT(labels, ElementsAre(16777217, 0.1, 2, 3));
  EXPECT_THAT(data->schema().notes, Contains(HasSubstr("a (2 cells)")));
}

TEST_F(Tables, DoubtfulReadingsAreNoted) {
  read("c,y\nParis,0\nPARIS.,1\n");
  EXPECT_THAT(data->schema().notes, Contains(HasSubstr("both 'PARIS.' and 'Paris'")));
  read("1,oops,0\n2,3,1\n");
  EXPECT_THAT(data->schema().notes, Contains(HasSubstr("line 1 is taken for a header")));
}

TEST_F(Tables, ColumnsGoByNameOrNumber) {
  read("Id,Y,a,b\n7,1,2,3\n", {.read{.label_column = "y", .ignore_columns{"ID"}}});
  EXPECT_THAT(features, ElementsAre(2, 3));
  read("7,1,2,cat\n8,4,5,dog\n", {.read{.columns{"3", "1"}}});
  EXPECT_THAT(features, ElementsAre(2, 7, 5, 8));
  read(",0,1,2\n0,5,6,7\n");
  EXPECT_THAT(features, ElementsAre(5, 6));
}

TEST_F(Tables, ListsHoldNamesWithCommas) {
  const std::string text = "\"Weight, kg\",a,b,\"a,b\",y\n1,2,3,4,5\n";
  read(text, {.read{.ignore_columns{"Weight", "kg", "b"}}});
  EXPECT_THAT(features, ElementsAre(2, 4));
  read(text, {.read{.label_column = "a,b", .columns{"a", "b"}}});
  EXPECT_THAT(features, ElementsAre(2, 3));
  EXPECT_THAT(labels, ElementsAre(4));
  read(text, {.read{.label_column = "y, weight,kg", .columns{"\"a", "b\""}}, .kept_columns{"Weight", "kg"}});
  EXPECT_THAT(features, ElementsAre(4));
  EXPECT_THAT(labels, ElementsAre(5, 1));
  EXPECT_THAT(data->schema().kept_columns, ElementsAre("Weight, kg"));
  read(text, {.read{.embed{"Weight", "kg:4"}}});
  EXPECT_EQ(data->schema().encoding.columns[0].vocabulary.value().vector_width, 4);
}

TEST_F(Tables, SpacesSeparateCellsOnlyWhereNothingElseDoes) {
  for (const char* const text :
       {" 1.5   2  0\n 3.0  10  1 \n", "a b y\n1,5 2 0\n3,0 10 1\n", "1,5 2 0\n3,0 10 1\n",
        "\"a\" \"b\" \"y\"\n\"7\" 1.5 2 0\n\"4\" 3 10 1\n", "a\tb\ty\nx\t1.5\t2\t0\nz\t3\t10\t1\n",
        "1.5, 2, 0\n3, 10, 1\n", "a a,b b,y\n1.5,2,0\n3,10,1\n"}) {
    read(text);
    EXPECT_THAT(features, ElementsAre(1.5, 2, 3, 10)) << text;
  }
  read("a b y\n1 2 0\n3  1\n 4 1\n5 6 0\n");
  EXPECT_THAT(features, ElementsAre(1, 2, 3, 4, 3, 4, 5, 6));
  read("room no,y\nhall 1,0\nhall 2,1\n");
  EXPECT_THAT(data->schema().encoding.columns[0].categories, ElementsAre("hall 1", "hall 2"));
  const Encoding saved = data->schema().encoding;
  read("room no\nhall 2\n", {.encoding = &saved, .needs_labels = false});
  EXPECT_THAT(features, ElementsAre(0, 1));
  read("2 Jan 2024, 1, 0\n3 Jan 2024, 2, 1\n");
  EXPECT_EQ(data->schema().encoding.columns.size(), 2);
  refuses("city,x,y\nParis,1,5,0\nRome,2,5,1\n", "the row has 4 cells");
  refuses("city y\nNew York 0\nSan Diego 1\n", "the row has 3 cells");
  refuses("x,y\n3,5,0\n4,5,1\n", "the row has 3 cells");
  refuses("when y\n2024-01-01 10:00 0\n2024-01-02 10:00 1\n", "the row has 3 cells");
}

TEST_F(Tables, SingleQuotesAreWekasOrApostrophes) {
  read("'my town',grade,n,y\n'Bath, UK','3',1,'-1'\n'it\\'s','10',2,'1'\n'tis,'3',3,'1'\n");
  const Encoding encoding = data->schema().encoding;
  EXPECT_EQ(encoding.columns[0].name, "my town");
  EXPECT_THAT(encoding.columns[0].categories, ElementsAre("'tis", "Bath, UK", "it's"));
  EXPECT_THAT(encoding.columns[1].categories, ElementsAre("10", "3"));
  EXPECT_THAT(encoding.class_names, ElementsAre("-1", "1"));
  read("era,n,who,y\n'90s,1,kids',0\n80s,2,all,1\n");
  EXPECT_THAT(data->schema().encoding.columns[2].categories, ElementsAre("all", "kids'"));
  read("'a','y'\n'1.5','0'\n'2.5','1'\n");
  EXPECT_THAT(features, ElementsAre(1.5, 2.5));
  const Encoding of_version_1{{{"c", 2, {"'a b'", "c"}}}, "y"};
  read("c,y\n'a b',0\n", {.encoding = &of_version_1});
  EXPECT_THAT(features, ElementsAre(1, 0));
}

TEST_F(Tables, OptionsSayWhatAFileCannot) {
  read("2023,2024,2025\n1,2,0\n", {.read{.header = HeaderRow::yes}});
  EXPECT_THAT(features, ElementsAre(1, 2));
  read("red,cat\nblue,dog\n", {.read{.header = HeaderRow::no}});
  EXPECT_THAT(labels, ElementsAre(0, 1));
  read("a:y\n1,5:0\n", {.read{.separator = ":"}});
  EXPECT_THAT(features, ElementsAre(1.5));
  refuses("a,y\n1,0\n", "--separator is 'ab'", {.read{.separator = "ab"}});
  refuses("a,y\n1,0\n", "iconv -l", {.read{.encoding = "klingon"}});
  refuses("a,y\nb,0\n\x81,1\n", "line 3: the text is not windows-1252", {.read{.encoding = "windows-1252"}});
  std::string text = "a,y\n";
  for (int row = 0; row < 9000; ++row) text += "\x93\xfa\x96\x7b,1\n";  // Reads end within some of these characters.
  read(gzipped(text), {.read{.encoding = "shift_jis"}});
  EXPECT_THAT(data->schema().encoding.columns[0].categories, ElementsAre("\u65e5\u672c"));
  EXPECT_EQ(data->rows(), 9000);
}

TEST_F(Tables, EachFileOfAGlobHasItsOwnHeader) {
  folder.write("u.csv", "Y;B;A\n1;4;3\n");
  folder.write("v.csv", "");
  read("a,b,y\n1,2,0\n", {.data = folder / "*.csv"});
  EXPECT_THAT(features, ElementsAre(1, 2, 3, 4));
  refuses("a,y\n1,0\n", "u.csv has the column 'B'", {.data = folder / "*.csv"});
}

TEST_F(Tables, ASavedEncodingIsApplied) {
  read("a,c,y\n1,red,no\n3,blue,yes\n");
  const Encoding saved = data->schema().encoding;
  read("y,extra,C,a\nyes,x,green,\nyes,z,red,9\n", {.encoding = &saved});
  EXPECT_THAT(features, ElementsAre(2, 0, 0, 9, 0, 1));
  EXPECT_THAT(labels, ElementsAre(1, 1));
  EXPECT_THAT(data->schema().notes, Contains(HasSubstr("green")));
  read("id,a,c\n007,1,red\n", {.encoding = &saved, .needs_labels = false, .kept_columns{"id"}});
  EXPECT_EQ(data->kept_text(0, 0), "007");
  refuses("a,c,y\n1,red,maybe\n", "line 2, column 3: the label 'maybe' is none", {.encoding = &saved});
  refuses("a,c,y\n1,red,7\n", "'7' is none of the model's classes", {.encoding = &saved});
  refuses("a,c,y\nbig,red,no\n", "line 2, column 1: 'big'", {.encoding = &saved});
}

TEST_F(Tables, NamesThatAllDifferAreClassesOnlyIfDeclared) {
  std::string text = "a,y\n";
  for (int i = 0; i < 150; ++i) text += fmt::format("{},c{}\n", 7 * i, i);
  refuses(text, "name it in --categorical if each is a class");
  read(text, {.read{.categorical{"y"}}});
  EXPECT_EQ(infer_task(*data, Loss::automatic, {}, monitor).outputs, 150);
  expect_refusal([&] { infer_task(*data, Loss::mse, {}, monitor); }, "are names (c0, c1");
  expect_refusal([&] { infer_task(*data, Loss::automatic, 3, monitor); }, "end it in 150");
  refuses(text, "'y' looks like an id", {.read{.label_column = "a"}});
}

TEST_F(Tables, FaultsAreNamedWithTheirPlace) {
  refuses("a,b,y\n1,2,0\n1,oops,1\n1,3,0\n", "t.csv, line 3, column 2: 'oops' is not a number");
  refuses("a,b,y\n1,\"x\ny\",0\n1,z\n1,z,0\n", "line 4, column 3: the row has 2 cells");
  refuses("a,y\n1,0\n2,\n", "line 3, column 2: the label 'y' is missing");
  refuses("a,y\n1,0\n\"2,1\n", "line 3, column 1: a quote opens");
  refuses("a,y\n1e39,0\n", "line 2, column 1: '1e39' is not a finite");
  refuses("a,y\n\"1,234\",0\n", "decimals or thousands");
  refuses("a;y\n1,5;0\n1.234;1\n", "line 3, column 1 has '1.234'");
  refuses("a,y\n5%,0\n6%,1\n", "formatted number");
  refuses("a,a,y\n1,2,0\n", "both named 'a'");
  refuses("a,y\nr\xe9x,0\n", "Windows-1252");
  refuses("\xff\xfex", "UTF-16");
  refuses("a,y\n", "has no rows");
}

TEST_F(Tables, LimitsAreEnforced) {
  refuses("a,y\n1,0\n" + std::string(std::size_t{17} << 20, 'x'), "line 3, column 1: the row is longer than the limit");
  refuses("a,y\n1,0\n" + std::string(100'000, ','), "the limit is 100,000 columns");
  std::string text = "a,y\n";
  for (int i = 0; i <= 10'000; ++i) text += fmt::format("w{},1\n", i);
  refuses(text, "line 10002, column 1: 'a' is past the limit");
}

}  // namespace
}  // namespace lockstep
