#include <fmt/chrono.h>
#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <random>

#include "data/labels.hpp"
#include "data/table/dates.hpp"
#include "support/tables.hpp"

namespace lockstep {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(Tables, DeclaredColumnsAreCategoriesWhateverTheyHold) {
  const std::string text = "n,zone,y\n0,NA,NA\n1,1e99,EU\n3+,,EU\n";
  refuses("n,y\n0,a\n1,b\n3+,a\n", "--categorical");
  refuses(text, "--categorical", {.read{.categorical{"n", "zone"}}});
  read(text, {.read{.categorical{"n", "zone", "y"}}});
  EXPECT_THAT(features, ElementsAre(1, 0, 0, 0, 1, 0, 1, 0, 1, 0, 0, 0, 1, 0, 0));
  EXPECT_THAT(labels, ElementsAre(1, 0, 0));
  const Encoding saved = data->schema().encoding;
  read("n,zone,y\n1.0,NA,NA\n", {.encoding = &saved});
  EXPECT_THAT(features, ElementsAre(0, 1, 0, 0, 1));
  refuses(text, "which the model reads otherwise", {.read{.embed{"n:2"}}, .encoding = &saved});
  refuses(text, "which is the label", {.read{.embed{"y:2"}}});
  refuses(text, "leaves out", {.read{.ignore_columns{"n"}, .embed{"n:2"}}});
  refuses(text, "without the width", {.read{.embed{"n"}}});
}

TEST_F(Tables, ABooleanIsFoundInAnotherProgramsSpelling) {
  read("b,y\nTrue,0\nFalse,1\n");
  const Encoding saved = data->schema().encoding;
  read("b,y\nTRUE,0\nfalse,1\nyes,0\n", {.encoding = &saved});
  EXPECT_THAT(features, ElementsAre(0, 1, 1, 0, 0, 0));
}

TEST_F(Tables, ALabelWithAWordIsClassesUnlessItLooksLikeAQuantity) {
  read("a,y\n1,0\n2,1\n3,2\n4,plus\n");
  EXPECT_THAT(data->schema().encoding.class_names, ElementsAre("0", "1", "2", "plus"));
  EXPECT_THAT(data->schema().notes, Contains(HasSubstr("'plus' is not a number, so the numbers in 'y' are classes")));
  std::string prices = "a,y\n1,oops\n";
  for (int row = 0; row < 40; ++row) prices += fmt::format("1,{}.5\n", row);
  refuses(prices, "line 2, column 2: 'oops' is not a number");
  refuses("a,y\n1,$5\n2,$6\n", "formatted number");
}

TEST_F(Tables, NoneIsAGapOnlyAmongNumbersAndDates) {
  read("a,b,y\nNone,None,None\nNone,pool,Mild\n4,pool,None\n");
  EXPECT_THAT(features, ElementsAre(4, 1, 0, 4, 0, 1, 4, 0, 1));
  EXPECT_THAT(labels, ElementsAre(1, 0, 1));
  refuses("a,y\nNone,0\n1,0\n2,0\nx,1\n", "line 5, column 1: 'x'");
  refuses("a,y\n1,0\n2,None\n", "data row 2: the label 'y' is missing");
}

TEST_F(Tables, UnlabelledRowsTeachNothing) {
  read("a,c,y\n1,red,0\n100,pink,\n,red,1\n100,pink,None\n3,blue,1\n", {.read{.skip_unlabelled = true}});
  EXPECT_THAT(features, ElementsAre(1, 0, 1, 2, 0, 1, 3, 1, 0));
  EXPECT_THAT(data->schema().notes, Contains("left out 2 rows without a label"));
  EXPECT_EQ(data->row_in_source(2), 4);
  refuses("a,y\n1,\n", "no row of", {.read{.skip_unlabelled = true}});
}

TEST_F(Tables, SeveralLabelsAreValuesOrFlags) {
  read("p,a,q\nTrue,1,0\nfalse,2,1\n", {.read{.label_column = "q,p"}});
  EXPECT_THAT(labels, ElementsAre(0, 1, 1, 0));
  EXPECT_EQ(infer_task(*data, Loss::automatic, {}, monitor).loss, Loss::bce);
  const Encoding saved = data->schema().encoding;
  read("p,a,q\n1,1,0\n", {.read{.label_column = "P,q"}, .encoding = &saved});
  EXPECT_THAT(labels, ElementsAre(0, 1));
  refuses("p,a,q\ncat,1,0\n", "values or 0/1 flags", {.read{.label_column = "p,q"}});
  refuses("p,a,q\n1,1,0\n", "twice", {.read{.label_column = "p,P"}});
}

TEST(Dates, EachSpellingGivesTheSameMoment) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 300; ++trial) {
    const std::time_t seconds = random() % 3'000'000'000U;
    const auto days_in = [&](const char* form, DateOrder order, std::time_t ahead = 0) {
      const std::string text = fmt::format(fmt::runtime(form), fmt::gmtime(seconds + ahead));
      return date_in(text).value_or(WrittenDate()).days(order);
    };
    const double days = static_cast<double>(seconds) / 86'400;
    for (const char* const form : {"{:%FT%TZ}", "{:%F %T}.000", "{:%Y/%m/%d %T}", "{:%d.%m.%Y, %T}", "{:%d/%m/%y %T}",
                                   "{:%d-%b-%y %T}", "{:%B %d, %Y %I:%M:%S %p}", "{:%d. %m. %Y %T} UTC"})
      ASSERT_EQ(days_in(form, DateOrder::dmy), days) << form << ' ' << seconds;
    ASSERT_EQ(days_in("{:%m/%d/%Y %I:%M:%S %p}", DateOrder::mdy), days);
    ASSERT_EQ(days_in("{:%F %T}+05:30", DateOrder::mdy, 19'800), days);
    ASSERT_EQ(days_in("{:%F}", DateOrder::automatic), std::floor(days));
  }
  for (const char* const text :
       {"1.2.10", "2023-02-29", "13/13/2024", "2024-01-01 25:00", "10-19", "May", "06:00-12:00", "2024-01-01x"})
    EXPECT_FALSE(date_in(text)) << text;
}

TEST_F(Tables, DatesBecomeATrendAndTheCyclesThatTheyShow) {
  read("t,y\n1970-01-02,0\nNaT,0\n1970-01-08 12:00,1\n");
  const auto week = [](double day) { return 2 * std::numbers::pi * day / 7; };
  const std::vector<double> expected{1,   std::sin(week(1)),   std::cos(week(1)),   0, 1, 4.25, 0, 0, 0, 0,
                                     7.5, std::sin(week(7.5)), std::cos(week(7.5)), 0, -1};
  EXPECT_THAT(features, testing::Pointwise(testing::FloatNear(1e-6F), expected));
  read("t,y\n2024-01-01,0\n2024-12-30,1\n");
  EXPECT_THAT(data->schema().encoding.columns[0].dates.value().period_days, ElementsAre(365.2425));
  read("season,y\n2011-12,0\n2012-13,1\n");
  EXPECT_THAT(features, ElementsAre(1, 0, 0, 1));
  refuses("t,y\n2024-01-01,0\n2024-01-02,0\n2024-02-30,1\n", "line 4, column 1: '2024-02-30' is not a date");
}

TEST_F(Tables, TheOrderOfDayAndMonthIsFoundOrGivenAndThenKept) {
  const std::string unclear = "t,y\n02/01/1970,0\n";
  refuses(unclear, "--date-order");
  read(unclear, {.read{.date_order = DateOrder::mdy}});
  EXPECT_THAT(features, ElementsAre(31));
  read(unclear + "13/01/1970,1\n");
  const Encoding saved = data->schema().encoding;
  read(unclear, {.encoding = &saved});
  EXPECT_EQ(features[0], 1);
  refuses("t,y\n01/13/1970,0\n", "the model's dates were dmy; give --date-order mdy", {.encoding = &saved});
  refuses("t,y\n01/13/1970,0\n13/01/1970,0\n", "in one order");
}

TEST_F(Tables, ARunThatTookDatesAndNoneForCategoriesResumesSo) {
  const Encoding resumed{{{"t", 2, {"01/02/2024", "02/02/2024"}}, {"n", 2, {"1", "None"}}}, "y"};
  read("t,n,y\n01/02/2024,None,0\n02/02/2024,1,1\n", {.resumed = &resumed});
  EXPECT_EQ(data->schema().encoding, resumed);
}

TEST_F(Tables, DatesAndEmbeddedValuesGoPastTheLimitOfCategories) {
  std::string text = "t,user,y\n";
  for (int row = 0; row < 12'000; ++row) text += fmt::format("{:%F %T},u{:05},1\n", fmt::gmtime(row), 11'999 - row);
  refuses(text, "--embed");
  read(text + "1970-01-01,,1\n", {.read{.embed{"user:2"}}});
  std::vector<std::int32_t> rows(3);
  data->gather_ids({kColumnsInput}, std::vector<RowId>{0, 11'999, 12'000}, rows);
  EXPECT_THAT(rows, ElementsAre(12'000, 1, 0));
}

}  // namespace
}  // namespace lockstep
