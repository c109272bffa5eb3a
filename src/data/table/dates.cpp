#include "data/table/dates.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>

#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr int kSecondsInDay = 86'400;

/// Takes the pieces of a text from its start. A piece that is not there leaves the text as it was.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool is_done() const { return rest_.empty(); }
  std::size_t left() const { return rest_.size(); }

  std::string_view run_of(std::string_view characters, std::size_t maximum = std::string_view::npos) {
    const std::string_view run = rest_.substr(0, std::min(rest_.find_first_not_of(characters), maximum));
    rest_.remove_prefix(run.size());
    return run;
  }

  /// 0 if none of them is next.
  char one_of(std::string_view characters) {
    const std::string_view run = run_of(characters, 1);
    return run.empty() ? '\0' : run.front();
  }

  std::optional<int> number(std::size_t fewest_digits, std::size_t max_digits) {
    Scanner ahead = *this;
    const std::string_view digits = ahead.run_of("0123456789", max_digits);
    if (digits.size() < fewest_digits) return {};
    *this = ahead;
    int value = 0;
    std::from_chars(digits.begin(), digits.end(), value);
    return value;
  }

  /// In any letter case.
  bool word(std::string_view lower) {
    if (lower_case(rest_.substr(0, lower.size())) != lower) return false;
    rest_.remove_prefix(lower.size());
    return true;
  }

 private:
  std::string_view rest_;
};

struct CalendarDay {
  int year = 1970;
  int month = 1;
  int day = 1;
  bool may_swap = false;  ///< The day and the month.
  bool is_beyond_doubt = true;
};

std::optional<int> take_month_name(Scanner& text) {
  constexpr auto kMonths =
      std::to_array<std::string_view>({"january", "february", "march", "april", "may", "june", "july", "august",
                                       "september", "october", "november", "december"});
  for (int month = 1; const std::string_view name : kMonths) {
    if (text.word(name) || (month == 9 && text.word("sept")) || text.word(name.substr(0, 3))) return month;
    ++month;
  }
  return {};
}

// Two digits are from 1969 to 2068, as POSIX has it.
std::optional<int> take_year(Scanner& text) {
  if (const std::optional<int> year = text.number(4, 4)) return year;
  const std::optional<int> year = text.number(2, 2);
  return year ? std::optional(*year + (*year < 69 ? 2000 : 1900)) : year;
}

// 2024-01-15, 2024/1/15 or 2024-01.
std::optional<CalendarDay> take_year_first(Scanner& text) {
  const std::optional<int> year = text.number(4, 4);
  const char mark = text.one_of("-./");
  const std::size_t left = text.left();
  const std::optional<int> month = text.number(1, 2);
  if (!year || mark == 0 || !month) return {};
  if (text.is_done() && left == 2 && mark != '.') return CalendarDay{*year, *month, 1, false, false};
  const std::optional<int> day = text.one_of({&mark, 1}) != 0 ? text.number(1, 2) : std::nullopt;
  return day ? std::optional(CalendarDay{*year, *month, *day}) : std::nullopt;
}

// 15.01.2024, 15. 1. 2024 or 1/15/24. But 1.2.10 is a version.
std::optional<CalendarDay> take_year_last(Scanner& text) {
  const std::size_t start = text.left();
  const std::optional<int> day = text.number(1, 2);
  const char mark = text.one_of("-./");
  text.one_of(" ");
  const std::optional<int> month = text.number(1, 2);
  if (!day || mark == 0 || !month || text.one_of({&mark, 1}) == 0) return {};
  text.one_of(" ");
  const std::size_t before_year = text.left();
  const std::optional<int> year = take_year(text);
  const bool is_plain = mark == '/' || before_year - text.left() == 4;
  if (!year || (!is_plain && start - before_year != 6)) return {};
  return CalendarDay{*year, *month, *day, true, is_plain};
}

// 15-Jan-24, 15 January 2024 or Jan 15, 2024.
std::optional<CalendarDay> take_named_month(Scanner& text) {
  constexpr std::string_view kMarks = "-./, ";
  std::optional<int> day = text.number(1, 2);
  if (day) text.run_of(kMarks, 2);
  const std::optional<int> month = take_month_name(text);
  if (!month) return {};
  text.run_of(kMarks, 2);
  if (!day && (!(day = text.number(1, 2)) || text.run_of(kMarks, 2).empty())) return {};
  const std::optional<int> year = take_year(text);
  return year ? std::optional(CalendarDay{*year, *month, *day}) : std::nullopt;
}

struct TimeOfDay {
  int seconds = 0;  ///< In UTC, so perhaps of the day before or after.
  double fraction = 0;
};

// Z, UTC, +02, +0200 or +02:00; or nothing, which counts as UTC.
std::optional<int> take_zone_seconds(Scanner& text) {
  text.one_of(" ");
  if (text.is_done() || text.word("z") || text.word("utc")) return 0;
  const char sign = text.one_of("+-");
  const std::optional<int> hours = text.number(2, 2);
  text.one_of(":");
  const int minutes = text.number(2, 2).value_or(0);
  if (sign == 0 || !hours || *hours > 23 || minutes > 59) return {};
  return (sign == '-' ? -60 : 60) * (60 * *hours + minutes);
}

// 13:45, 13:45:10.25 or 1:45 PM, with a zone or none, up to the text's end.
std::optional<TimeOfDay> time_in(Scanner text) {
  constexpr int kTooMany = 99;
  int hour = text.number(1, 2).value_or(kTooMany);
  const int minute = text.one_of(":") != 0 ? text.number(2, 2).value_or(kTooMany) : kTooMany;
  const int second = text.one_of(":") != 0 ? text.number(2, 2).value_or(kTooMany) : 0;
  if (hour > 24 || minute > 59 || second > 60) return {};
  double fraction = 0;
  if (text.one_of(".,") != 0) {
    const std::string digits = std::string("0.").append(text.run_of("0123456789"));
    std::from_chars(digits.data(), digits.data() + digits.size(), fraction);
  }
  if (!text.word("\u202f")) text.one_of(" ");
  if (const bool is_afternoon = text.word("pm") || text.word("p.m.");
      is_afternoon || text.word("am") || text.word("a.m.")) {
    if (hour > 12) return {};
    hour = hour % 12 + (is_afternoon ? 12 : 0);
  }
  const std::optional<int> zone = take_zone_seconds(text);
  if (!zone || !text.is_done()) return {};
  return TimeOfDay{3600 * hour + 60 * minute + second - *zone, fraction};
}

// Whole seconds are added first, so that a moment has the same bits in every zone.
std::optional<double> days_of(int year, unsigned month, unsigned day, TimeOfDay time) {
  const std::chrono::year_month_day date{std::chrono::year(year), std::chrono::month(month), std::chrono::day(day)};
  if (!date.ok()) return {};
  const std::int64_t days = std::chrono::sys_days(date).time_since_epoch().count();
  return (static_cast<double>(days * kSecondsInDay + time.seconds) + time.fraction) / kSecondsInDay;
}

}  // namespace

std::optional<WrittenDate> date_in(std::string_view cell) {
  for (const auto take : {take_year_first, take_year_last, take_named_month}) {
    Scanner text(cell);
    const std::optional<CalendarDay> date = take(text);
    if (!date) continue;
    std::optional<TimeOfDay> time = TimeOfDay();
    if (!text.is_done()) time = text.run_of("T, ", 2).empty() ? std::nullopt : time_in(text);
    if (!time) return {};
    WrittenDate written{days_of(date->year, date->month, date->day, *time), {}, date->is_beyond_doubt};
    written.month_first = date->may_swap ? days_of(date->year, date->day, date->month, *time) : written.day_first;
    return written.day_first || written.month_first ? std::optional(written) : std::nullopt;
  }
  if (cell.find('-') != cell.npos) return {};  // 06:00-12:00 is a range, and not a time with its zone.
  const std::optional<TimeOfDay> time = time_in(Scanner(cell));
  if (!time) return {};
  const std::optional<double> days = days_of(1970, 1, 1, *time);
  return WrittenDate{days, days, false, false};
}

std::vector<double> periods_shown_by(std::span<const double> days) {
  constexpr double kRounding = 1e-6;
  if (days.empty()) return {};
  const double length = std::ranges::max(days) - std::ranges::min(days);
  std::vector<double> periods;
  for (const double period : {365.2425, 7.0, 1.0}) {
    const auto is_out_of_phase = [&](double day) {
      return std::abs(std::remainder(day - days[0], period)) > kRounding;
    };
    if (2 * length >= period && std::ranges::any_of(days, is_out_of_phase)) periods.push_back(period);
  }
  return periods;
}

}  // namespace lockstep
